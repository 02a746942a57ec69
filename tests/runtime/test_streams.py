from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch
from runtime.driver_control import intercepted, stalled
from support import on_device_only


@pytest.fixture
def ones():
    """With the kernels that these tests use already built, and nothing queued."""
    tensor = torch.ones(1000, device="ocl").clone().fill_(1)
    torch.ocl.synchronize()
    return tensor


def test_a_stream_is_current_for_its_block_and_thread():
    side = torch.ocl.Stream()
    with torch.ocl.stream(side), torch.ocl.stream(None), ThreadPoolExecutor(1) as pool:
        assert torch.ocl.current_stream() == torch.accelerator.current_stream() == side
        assert pool.submit(torch.ocl.current_stream).result() == torch.ocl.default_stream()
    assert torch.ocl.current_stream() == torch.ocl.default_stream() != side


def test_streams_do_not_wait_for_each_other(ones):
    side = torch.ocl.Stream()
    with stalled(side):
        with torch.ocl.stream(side):
            ones.fill_(2)
        assert ones[0].item() == 1 and not side.query()
    side.synchronize()
    assert ones[0].item() == 2


@pytest.mark.parametrize("order", [lambda a, b: a.wait_stream(b), lambda a, b: a.wait_event(b.record_event())])
def test_waiting_orders_work_without_blocking_the_host(ones, order):
    side = torch.ocl.Stream()
    with stalled(side):
        with torch.ocl.stream(side):
            ones.fill_(2)
        order(torch.ocl.current_stream(), side)
        copy = ones.clone()
        assert not torch.ocl.current_stream().query()
    assert copy.cpu().eq(2).all()


def test_record_stream_keeps_memory_from_its_next_user(ones):
    side, source = torch.ocl.Stream(), ones.clone()
    address = source.data_ptr()
    torch.ocl.synchronize()
    with stalled(side):
        with torch.ocl.stream(side):
            copy = source.clone()
        source.record_stream(side)
        del source
        successor = torch.empty_like(ones).fill_(7)
        torch.ocl.current_stream().query()  # gives the fill its chance to run too early
    torch.ocl.synchronize()
    assert successor.data_ptr() == address
    assert copy.cpu().eq(1).all() and successor.cpu().eq(7).all()


def test_events(ones):
    start, end = torch.ocl.Event(enable_timing=True), torch.ocl.Event(True)
    assert isinstance(start, torch.ocl.Event) and start.query()
    start.record()
    with stalled():
        ones.fill_(2)
        end.record()
        assert not end.query()
    end.synchronize()
    assert end.query() and start.elapsed_time(end) > 0


def test_backward_joins_the_streams_of_forward():
    x, side = torch.arange(4.0).to("ocl").requires_grad_(), torch.ocl.Stream()
    side.wait_stream(torch.ocl.current_stream())
    with torch.ocl.stream(side):
        y = x * x
    torch.ocl.current_stream().wait_stream(side)
    (gradient,) = torch.autograd.grad(y.sum(), x)
    assert gradient.tolist() == [0, 2, 4, 6]


def test_non_blocking_copies_do_not_wait(ones):
    source, target = torch.full((1000,), 5.0).pin_memory(), torch.zeros(1000, pin_memory=True)
    with stalled():
        ones.copy_(source, non_blocking=True)
        del source
        torch.full((1000,), 6.0).pin_memory()  # must not take the memory of a transfer that is still to come
        target.copy_(ones, non_blocking=True)
        assert target.eq(0).all()
    torch.ocl.synchronize()
    assert target.eq(5).all()


@pytest.mark.parametrize("size", [10, 1 << 20])
def test_ordinary_memory_may_change_once_a_copy_returns(size):
    source = torch.ones(size)
    uploaded = source.to("ocl", non_blocking=True)
    source.zero_()
    assert uploaded.cpu().eq(1).all()


def test_eight_threads_get_right_answers():
    together = Barrier(8)

    def work(thread):
        generator = torch.Generator().manual_seed(thread)
        together.wait()
        with torch.ocl.stream(torch.ocl.Stream() if thread % 2 else None):
            for step in range(25):
                host = torch.randn(20 + thread + step, generator=generator)
                x = host.to("ocl").requires_grad_()
                (x * x * thread).sum().backward()
                torch.testing.assert_close(x.grad.cpu(), 2 * thread * host)
                if step % 10 == thread:
                    torch.ocl.empty_cache()
        return thread

    with on_device_only(), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8), timeout=300)) == list(range(8))


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::2]], ids=["dense", "strided"])
@pytest.mark.parametrize("use", [torch.clone, lambda x: x.to("cpu", non_blocking=True)], ids=["launch", "download"])
@pytest.mark.parametrize("non_blocking", [True, False])
def test_work_waits_for_an_upload_on_another_stream(ones, view, use, non_blocking):
    side, target = torch.ocl.Stream(), view(ones)
    source = torch.full(target.shape, 5.0).pin_memory()
    use(target.copy_(target.cpu()))  # builds the kernels
    torch.ocl.synchronize()
    with stalled(side):
        with torch.ocl.stream(side):
            target.copy_(source, non_blocking=non_blocking)
        result = use(target)
        assert not torch.ocl.current_stream().query()
    torch.ocl.synchronize()
    assert result.cpu().eq(5).all()


def test_only_a_write_waits_for_a_download_on_another_stream(ones):
    side, host = torch.ocl.Stream(), torch.zeros(1000, pin_memory=True)
    with stalled(side):
        with torch.ocl.stream(side):
            host.copy_(ones, non_blocking=True)
        assert ones.clone()[0].item() == 1
        ones.fill_(2)
        assert not torch.ocl.current_stream().query()
    torch.ocl.synchronize()
    assert host.eq(1).all()


def test_memory_that_was_uploaded_on_one_stream_and_read_on_another_is_not_reused_early(ones):
    side, source = torch.ocl.Stream(), torch.full((1000,), 5.0).pin_memory()
    with stalled():
        with torch.ocl.stream(side):
            weight = source.to("ocl", non_blocking=True)
        result, address = weight.clone(), weight.data_ptr()
        del weight
        with torch.ocl.stream(side):
            successor = torch.empty_like(ones).fill_(7)
        side.query()
    assert successor.data_ptr() == address and result.cpu().eq(5).all()


def test_no_barrier_is_queued_where_no_transfer_is_pending(ones):
    barriers, source = [], torch.ones(1000).pin_memory()
    with intercepted("clEnqueueBarrierWithWaitList", lambda real, *given: barriers.append(given) or real(*given)):
        ones.copy_(source, non_blocking=True).clone()
        torch.ocl.synchronize()
        with torch.ocl.stream(torch.ocl.Stream()):
            ones.clone()
        torch.ocl.synchronize()
    assert not barriers
