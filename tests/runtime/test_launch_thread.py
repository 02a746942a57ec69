"""Commands that a thread of their own hands to the driver. Each test has a device whose queues no other code holds."""

import random
import threading
import time

import pytest
import torch
from runtime.driver_control import ALLOCATION_FAILURE, launch_thread, refusing, stand_in
from support import run_python

from torch_ocl.runtime.native import core

STREAK = 200


def deferred():
    return core.deferred_commands(torch.ocl.current_device())


@pytest.fixture(scope="module")
def own_device():
    with stand_in():
        yield


@pytest.fixture(autouse=True)
def on_the_thread(own_device):
    with torch.ocl.stream(torch.ocl.Stream()), launch_thread(True):
        yield


def count_up(x):
    """Adds STREAK, in launches of which the last are deferred."""
    before = deferred()
    for _ in range(STREAK):
        x.add_(1)
    assert deferred() > before
    return x


def zeros():
    return torch.zeros(5, device="ocl")


def test_launches_between_waits_stay_on_the_caller():
    x, before = zeros(), deferred()
    assert [x.add_(1)[0].item() for _ in range(50)] == list(range(1, 51))
    assert deferred() == before


@pytest.mark.parametrize("seed", range(3))
def test_every_kind_of_command_keeps_its_order(seed):
    def program(device):
        draw, reads = random.Random(seed), []
        x = torch.zeros(5, device=device)
        for step in range(3000):
            match draw.randrange(150):
                case 0:
                    reads.append(x.tolist())
                case 1 | 2 | 3:
                    x = torch.tensor([step] * 5).float().to(device) - x
                case 4 | 5 | 6:
                    x = torch.empty_like(x).set_(x.untyped_storage().clone())
                case 7 | 8 | 9:
                    reads.append(torch.empty(5, pin_memory=device == "ocl").copy_(x, non_blocking=True))
                case 10:
                    x = x + torch.ones(1 << 16, device=device)[:5]
                    torch.ocl.empty_cache()
                case _:
                    x = x + 1
        torch.ocl.synchronize()
        return [torch.as_tensor(read).tolist() for read in reads], x.tolist()

    before = deferred()
    assert program("ocl") == program("cpu")
    assert deferred() > before


def test_an_event_in_the_backlog_orders_another_stream():
    x, other = count_up(zeros()), torch.ocl.Stream()
    other.wait_event(torch.ocl.current_stream().record_event())
    with torch.ocl.stream(other):
        assert (x + 1).tolist() == [STREAK + 1] * 5


def test_an_event_in_the_backlog_can_be_polled():
    host = torch.zeros(5, pin_memory=True).copy_(count_up(zeros()), non_blocking=True)
    event = torch.ocl.current_stream().record_event()
    while not event.query():
        time.sleep(0.001)
    assert host.tolist() == [STREAK] * 5


def test_threads_share_a_backlog():
    stream, tensors = torch.ocl.current_stream(), [zeros() for _ in range(3)]

    def work(x):
        with torch.ocl.stream(stream):
            count_up(x)

    threads = [threading.Thread(target=work, args=(x,)) for x in tensors]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [x.tolist() for x in tensors] == [[STREAK] * 5] * 3


def test_a_graph_may_be_deleted_while_its_launches_wait():
    x, graph = count_up(zeros()), torch.ocl.Graph()
    with torch.ocl.graph(graph):
        for _ in range(STREAK):
            x.copy_(x + 1)
    before = deferred()
    for _ in range(3):
        graph.replay()
    del graph
    assert x.tolist() == [4 * STREAK] * 5
    assert deferred() > before


def test_a_bad_index_still_raises():
    x, good, bad = zeros(), torch.tensor([0], device="ocl"), torch.tensor([5], device="ocl")
    x[good]
    spoiled = count_up(x)[bad]
    with pytest.raises(IndexError):
        spoiled.cpu()
    assert x.tolist() == [STREAK] * 5


def test_a_buffers_first_launch_can_still_be_tried_again():
    x = zeros()
    torch.add(x, 1, out=zeros())
    torch.ocl.empty_cache()
    fresh = torch.empty_like(x)
    with refusing("clEnqueueNDRangeKernel", ALLOCATION_FAILURE, times=1), launch_thread(True):
        for _ in range(STREAK):  # no kernel, and so no refusal yet
            x.copy_(torch.ones(5))
        torch.add(x, 1, out=fresh)
    assert fresh.tolist() == [2] * 5


def test_other_code_that_holds_the_queue_finds_no_backlog():
    x = count_up(zeros())
    assert torch.ocl.current_stream().native_handle
    before = deferred()
    for _ in range(STREAK):
        x.add_(1)
    assert deferred() == before
    assert x.tolist() == [2 * STREAK] * 5


def test_nothing_can_be_read_after_a_deferred_launch_is_refused():
    result = run_python("""
import contextlib, threading, torch, torch_ocl
from runtime.driver_control import ALLOCATION_FAILURE, intercepted, launch_thread

x, caller, refused = torch.zeros(5, device="ocl").add_(1), threading.get_ident(), threading.Event()

def launch(real, *arguments):
    if threading.get_ident() == caller:
        return real(*arguments)
    refused.set()
    return ALLOCATION_FAILURE

with intercepted("clEnqueueNDRangeKernel", launch), launch_thread(True):
    with contextlib.suppress(RuntimeError):
        while not refused.is_set():
            x.add_(1)
    threading.Event().wait(0.2)
for _ in range(2):
    try:
        print(x.tolist())
    except RuntimeError as error:
        print(error)
""")
    assert result.stdout.count("restart the process") == 2
