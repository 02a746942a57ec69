import multiprocessing
import os
import signal
import threading

import pytest
import torch
from runtime.driver_control import OUT_OF_RESOURCES, commands_ending_with, refusing, stalled
from support import on_device_only
from torch.nn import functional as F


@pytest.mark.parametrize(
    "name, op",
    [
        ("embedding|index_select", lambda table, index: F.embedding(index, table)),
        ("gather", lambda table, index: table.gather(0, index[:, None])),
        ("scatter", lambda table, index: table.scatter(0, index[:, None], table)),
        ("nll_loss", lambda table, index: F.nll_loss(table[:2], index)),
    ],
)
@pytest.mark.parametrize(
    "synchronize",
    [
        lambda _: torch.ocl.synchronize(),
        lambda _: torch.ocl.current_stream().record_event().synchronize(),
        torch.Tensor.cpu,
    ],
    ids=["sync", "event", "copy"],
)
def test_a_bad_index_raises_at_the_next_synchronisation(name, op, synchronize):
    table, good = torch.randn(4, 4), torch.tensor([0, 3])
    with on_device_only():
        result = op(table.to("ocl"), torch.tensor([0, 1 << 33]).to("ocl"))
        with pytest.raises(IndexError, match=name):
            synchronize(result)
        torch.testing.assert_close(op(table.to("ocl"), good.to("ocl")).cpu(), op(table, good))


def test_an_event_neither_waits_for_later_work_nor_raises_its_failures():
    table, good, bad = (tensor.to("ocl") for tensor in (torch.randn(4, 4), torch.tensor([0]), torch.tensor([4])))
    F.embedding(good, table)
    event = torch.ocl.current_stream().record_event()
    F.embedding(bad, table)
    with stalled():
        later = torch.ocl.current_stream().record_event()
        event.synchronize()
        assert not later.query()
    with pytest.raises(IndexError):
        later.synchronize()
    later.synchronize()


def test_a_device_lost_during_a_wait():
    tensor = torch.ones(3, device="ocl")
    with commands_ending_with(OUT_OF_RESOURCES):
        for wait in (torch.ocl.synchronize, tensor.cpu, torch.ocl.current_stream().record_event().synchronize):
            with pytest.raises(RuntimeError, match="reset or lost, restart the process"):
                wait()


def test_a_device_lost_before_a_launch():
    tensor = torch.ones(3, device="ocl")
    with refusing("clEnqueueNDRangeKernel", -9999, times=1), pytest.raises(RuntimeError, match="-9999.*reset or lost"):
        tensor.fill_(2)


@pytest.mark.parametrize("wait", [lambda _: torch.ocl.synchronize(), torch.Tensor.item], ids=["sync", "item"])
def test_ctrl_c_ends_a_wait(wait):
    tensor = torch.ones((), device="ocl")
    with stalled():
        passed = torch.ocl.current_stream().record_event()
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            wait(tensor)
        assert not passed.query()
    assert tensor.item() == 1


def use_device(results, inherited, event):
    errors = []
    for use in (lambda: torch.ones(1, device="ocl"), inherited.cpu, torch.ocl.synchronize, event.synchronize):
        try:
            use()
        except RuntimeError as error:
            errors.append(str(error))
    torch.manual_seed(1)
    torch.ocl.empty_cache()
    results.put(errors)


def test_the_device_is_refused_after_a_fork():
    fork = multiprocessing.get_context("fork")
    results, tensor = fork.Queue(), torch.ones(1, device="ocl")
    with stalled():
        event = torch.ocl.current_stream().record_event()
        child = fork.Process(target=use_device, args=(results, tensor, event), daemon=True)
        child.start()
    errors = results.get(timeout=60)
    child.join()
    assert child.exitcode == 0
    assert len(errors) == 4 and all("forked process" in error and "'spawn'" in error for error in errors)
    assert tensor.item() == 1
