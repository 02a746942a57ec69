import json
import logging

import pytest
import torch

import torch_ocl
from torch_ocl import dispatch
from torch_ocl.dispatch import Key
from torch_ocl.dispatch.profile import profiles
from torch_ocl.plan import decomposition


@pytest.fixture
def x():
    return torch.ones(4).to("ocl")


def counts(rows):
    return {(row.name, row.detail): (row.calls, row.launches) for row in rows}


def test_rows_by_op_shape_and_kernel(x):
    with torch_ocl.profile() as profile:
        (x + x).add_(x).add_(x)[:2].add_(x[:2]).clone()
    x + x
    assert counts(profile.by_op()) == {
        ("aten::add.Tensor", ""): (1, 1),
        ("aten::add_.Tensor", ""): (3, 3),
        ("aten::copy_", ""): (1, 1),
    }
    assert counts(profile.by_op(shapes=True))["aten::add_.Tensor", "float32[2], float32[2]"] == (1, 1)
    assert counts(profile.by_kernel()) == {("kernels/pointwise.cl", ""): (5, 5)}
    assert len(profile.by_kernel(constants=True)) > 1
    seconds = [row.seconds for row in profile.by_op()]
    assert seconds == sorted(seconds, reverse=True) and sum(seconds) == pytest.approx(profile.seconds)
    assert profile.seconds > 0
    assert "aten::add_.Tensor" in str(profile) and "first 1 of 3" in profile.table(limit=1)


def test_a_decompositions_kernels_count_for_the_op_that_was_called(override, x):
    override("neg")
    decomposition("neg")(lambda self: self + self + self)
    with torch_ocl.profile() as profile:
        x.neg()
    assert counts(profile.by_op()) == {("aten::neg", ""): (1, 2)}


def test_backward_is_profiled(x):
    y = x.clone().requires_grad_() * x
    with torch_ocl.profile() as profile:
        y.backward(x)
    assert counts(profile.by_op())["aten::mul.Tensor", ""] == (1, 1)


def test_profiles_nest_survive_an_error_and_hold_few_events(x, monkeypatch):
    monkeypatch.setattr(profiles, "_CALLS_PENDING", 2)
    with torch_ocl.profile() as outer:
        with torch_ocl.profile() as inner, pytest.raises(RuntimeError, match="must match"):
            x + x[:3]
        for _ in range(9):
            x + x
        assert len(profiles._pending) == 2
    assert counts(inner.by_op()) == {("aten::add.Tensor", ""): (1, 0)}
    assert counts(outer.by_op()) == {("aten::add.Tensor", ""): (10, 9)}


def test_the_key_alone_logs(x, caplog):
    with caplog.at_level(logging.INFO, "torch_ocl"), dispatch.include(Key.PROFILE):
        x + x
    assert "aten::add.Tensor(float32[4], float32[4]) took" in caplog.text


def test_a_chrome_trace_has_ops_on_the_host_and_kernels_in_order_on_the_device(x, tmp_path):
    with torch_ocl.profile() as profile:
        x + x + x
    profile.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["args"]["name"]: event["pid"] for event in events if event["ph"] == "M"}
    host, device = ([e for e in events if e["ph"] == "X" and e["pid"] == tracks[name]] for name in ("host", "ocl:0"))
    assert [event["name"] for event in host] == [event["args"]["op"] for event in device] == ["aten::add.Tensor"] * 2
    assert device[0]["ts"] < device[1]["ts"]
