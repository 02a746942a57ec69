"""Who is told of a kernel's failure, and what can be read afterwards."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch


def look_up(*positions):
    return torch.arange(4.0, device="ocl")[torch.tensor(positions).to("ocl")]


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(timeout=60)


def test_only_the_guilty_thread_is_told():
    other = torch.ones((), device="ocl")
    spoiled = look_up(1, 9)
    assert in_another_thread(lambda: (other.item(), look_up(2).item(), torch.ocl.synchronize())) == (1, 2, None)
    with pytest.raises(IndexError, match="out of range"):
        spoiled.cpu()
    assert other.item() == 1


@pytest.mark.parametrize("derive", [lambda y: y, lambda y: y + 1, torch.clone, lambda y: torch.cat([y, y])[::2]])
def test_every_read_of_a_spoiled_result_raises_in_any_thread(derive):
    spoiled = look_up(1, 9)
    early = derive(spoiled)
    with pytest.raises(IndexError):
        in_another_thread(early.cpu)
    for read in (early.tolist, derive(spoiled).tolist, lambda: spoiled.to("cpu", non_blocking=True)):
        with pytest.raises(IndexError, match="comes from that call"):
            read()
    torch.ocl.synchronize()


@pytest.mark.parametrize("is_ordered", [True, False])
def test_a_failure_on_a_side_stream_is_raised_by_a_read_on_another(is_ordered):
    side = torch.ocl.Stream()
    with torch.ocl.stream(side):
        spoiled = look_up(1, 9)
    if is_ordered:
        torch.ocl.current_stream().wait_stream(side)
    with pytest.raises(IndexError):
        spoiled.cpu()
    torch.ocl.synchronize()


def poll(queried):
    while not queried.query():
        pass


@pytest.mark.parametrize(
    "wait",
    [torch.Stream.synchronize, lambda s: s.record_event().synchronize(), poll, lambda s: poll(s.record_event())],
    ids=["stream", "event", "stream query", "event query"],
)
def test_the_wait_for_a_non_blocking_read_raises(wait):
    side, host = torch.ocl.Stream(), torch.empty(2, pin_memory=True)
    with torch.ocl.stream(side):
        spoiled = look_up(1, 9)
    torch.ocl.current_stream().wait_stream(side)
    host.copy_(spoiled, non_blocking=True)
    with pytest.raises(IndexError):
        wait(torch.ocl.current_stream())
    torch.ocl.synchronize()


def test_a_failure_in_backward_is_the_calling_threads():
    x, positions = torch.ones(4, device="ocl", requires_grad=True), torch.tensor([1]).to("ocl")
    loss = x.gather(0, positions).sum()
    positions.data.fill_(9)
    loss.backward()
    in_another_thread(torch.ocl.synchronize)
    with pytest.raises(IndexError):
        torch.ocl.synchronize()


def test_a_failure_outlives_its_thread():
    thread = threading.Thread(target=look_up, args=(9,))
    thread.start()
    thread.join()
    with pytest.raises(IndexError):
        torch.ocl.synchronize()
    torch.ocl.synchronize()


def test_a_tensor_changed_in_place_is_usable_once_the_error_is_raised():
    weights = torch.ones(2, device="ocl")
    weights += look_up(1, 9)
    with pytest.raises(IndexError):
        in_another_thread(weights.cpu)
    assert weights.copy_(torch.tensor([3.0, 4.0])).tolist() == [3, 4]


def test_reused_memory_and_good_results_are_clean():
    chance, results = random.Random(0), []
    for _ in range(100):
        position = chance.choice([0, 1, 2, 3, 9])
        results = [*results[-3:], (position, look_up(position) * 2)]
        if position == 9:
            with pytest.raises(IndexError):
                torch.ocl.synchronize()
        position, result = chance.choice(results)
        if position == 9:
            with pytest.raises(IndexError):
                result.item()
        else:
            assert result.item() == 2 * position
