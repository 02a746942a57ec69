import json
import sys
import time
from collections import Counter
from itertools import pairwise

import pytest
import torch
from runtime.driver_control import intercepted, launch_thread
from torch.profiler import ProfilerActivity, profile, record_function, schedule

import torch_ocl
from torch_ocl.compat import pytorch

needs_kineto = pytest.mark.skipif(
    torch.__version__ < (2, 13) or sys.platform != "linux", reason="this PyTorch takes no profiler for a new device"
)
pytestmark = pytest.mark.filterwarnings("ignore:.*Profiler clears events")


@pytest.fixture
def x():
    return torch.empty(1 << 18, device="ocl").fill_(1)


def on_device(profiled):
    return [event for event in profiled.events() if event.device_type == torch.autograd.DeviceType.PrivateUse1]


def test_the_autograd_profiler_gives_device_times(x):
    with torch.autograd.profiler.profile(use_device="ocl") as profiled:
        x.fill_(2)
    assert {event.key: event.device_time_total for event in profiled.key_averages()}["aten::fill_"] > 0


@needs_kineto
def test_the_table_gives_each_op_its_kernels_own_time(x):
    with profile(profile_memory=True) as profiled, torch_ocl.profile() as ours, record_function("step"):
        kept = torch.empty_like(x).fill_(2)
    (kernel,) = on_device(profiled)
    rows = {row.key: row for row in profiled.key_averages()}
    assert kernel.name.startswith("ocl_") and kernel.device_time_total == pytest.approx(ours.seconds * 1e6, abs=0.01)
    assert rows["aten::fill_"].device_time_total == rows["step"].device_time_total == kernel.device_time_total > 0
    assert rows["aten::empty_like"].device_memory_usage == kept.nbytes
    table = profiled.key_averages().table(sort_by="self_device_time_total")
    assert "Self OCL" in table and kernel.name in table


@needs_kineto
def test_the_chrome_trace_has_kernels_and_copies_on_their_streams(x, tmp_path):
    side, before = torch.ocl.Stream(), time.time()
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]) as profiled:
        x.copy_(x.fill_(2).cpu())
        with torch.ocl.stream(side):
            x.fill_(3)
    elapsed = (time.time() - before) * 1e6
    profiled.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    work = [event for event in events if event.get("cat") in ("kernel", "gpu_memcpy")]
    calls = {event["args"]["correlation"]: event for event in events if event.get("cat") == "privateuse1_runtime"}
    assert [event["cat"] for event in work] == ["kernel", "gpu_memcpy", "gpu_memcpy", "kernel"]
    assert [event["tid"] for event in work] == [0, 0, 0, side.stream_id]
    copies = [(event["name"], event["args"]["bytes"]) for event in work[1:3]]
    assert copies == [("Memcpy DtoH", x.nbytes), ("Memcpy HtoD", x.nbytes)]
    for event in work:
        assert 0 <= event["ts"] - calls[event["args"]["correlation"]]["ts"] < elapsed and 0 < event["dur"] < elapsed
    assert all(first["ts"] + first["dur"] <= second["ts"] + 0.01 for first, second in pairwise(work))
    assert Counter(event["ph"] for event in events if event.get("cat") == "ac2g") == {"s": 4, "f": 4}
    labels = [event["args"]["labels"] for event in events if event["name"] == "process_labels" and event["pid"] == 0]
    assert "ocl:0" in labels  # Kineto may add its own


@needs_kineto
def test_a_schedule_records_only_its_active_steps_and_graphs_count(x):
    graph, counts = torch.ocl.Graph(), []
    with torch.ocl.graph(graph):
        x.fill_(2)
    plan = schedule(wait=1, warmup=1, active=1, repeat=2)
    with profile(schedule=plan, on_trace_ready=lambda done: counts.append(len(on_device(done)))) as profiled:
        for step in range(6):
            for _ in range(step):
                graph.replay()
            profiled.step()
    assert counts == [2, 5]


@needs_kineto
def test_a_long_profile_loses_no_kernel_even_to_the_launch_thread(x):
    side = torch.ocl.Stream()
    side.wait_stream(torch.ocl.current_stream())
    with torch.ocl.stream(side), launch_thread(True), profile(activities=[ProfilerActivity.PrivateUse1]) as profiled:
        for _ in range(1200):
            x[:8].fill_(2)
    assert len(on_device(profiled)) == 1200


@needs_kineto
def test_launches_ask_for_no_event_unless_the_device_is_profiled(x):
    def asks_for_event():
        asked = []
        with intercepted("clEnqueueNDRangeKernel", lambda real, *values: asked.append(values[-1]) or real(*values)):
            x.fill_(2)
        return [bool(event) for event in asked]

    with profile():
        assert asks_for_event() == [True]
    assert asks_for_event() == [False]
    with profile(activities=[ProfilerActivity.CPU]):
        assert asks_for_event() == [False]


def test_beside_an_idle_cuda_card_the_default_is_our_device(x, monkeypatch):
    offered = {ProfilerActivity.CPU, ProfilerActivity.CUDA, ProfilerActivity.PrivateUse1}
    activities = pytorch.profile_the_device_in_use(lambda: offered)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    assert activities() == offered - {ProfilerActivity.CUDA}
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert activities() == offered
