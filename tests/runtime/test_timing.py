"""Queues have profiling on only while something is timed, and a driver's ticks become true times."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pyopencl as cl
import pytest
import torch
from runtime.driver_control import intercepted, stalled, stand_in

import torch_ocl
from torch_ocl import targets
from torch_ocl.plan import Capabilities
from torch_ocl.runtime.native import core
from torch_ocl.tuning import timer

A_WHILE = 1100  # launches
APPLE_TICK = 125 / 3


@pytest.fixture(scope="module")
def device():
    with stand_in() as device:
        yield device


@pytest.fixture
def counter(device):
    """On a stream that has not been used."""
    with torch.ocl.stream(torch.ocl.Stream()):
        yield torch.zeros(64, device="ocl")


def next_queue(counter):
    queues = []

    def launch(real, queue, *rest):
        queues.append(queue)
        return real(queue, *rest)

    with intercepted("clEnqueueNDRangeKernel", launch):
        counter.add_(0)
    return cl.CommandQueue.from_int_ptr(queues[0])


def is_timed(counter):
    return bool(next_queue(counter).properties & cl.command_queue_properties.PROFILING_ENABLE)


def by_events(run):
    start, end = torch.ocl.Event(enable_timing=True), torch.ocl.Event(enable_timing=True)
    start.record()
    run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def by_profile(run):
    with torch_ocl.profile() as profile:
        run()
    return profile.seconds


def by_torch_profiler(run):
    with torch.autograd.profiler.profile(use_device="ocl") as profile:
        run()
    return sum(event.self_device_time_total for event in profile.function_events)


def by_finds_timer(run):
    return timer.milliseconds(run, torch.ocl.current_device())


@pytest.mark.parametrize("measure", [by_events, by_profile, by_torch_profiler, by_finds_timer])
def test_profiling_is_on_only_around_timing(counter, measure):
    torch.ocl.current_stream().record_event().synchronize()
    assert not is_timed(counter)
    assert measure(lambda: counter.mul_(1)) > 0 and is_timed(counter)
    for _ in range(A_WHILE):
        counter.add_(1)
    assert not is_timed(counter) and counter.cpu().eq(A_WHILE).all()


def test_a_long_stretch_between_two_events_is_timed(counter):
    assert by_events(lambda: [counter.add_(1) for _ in range(A_WHILE)]) > 0
    assert counter.cpu().eq(A_WHILE).all()


def test_timed_work_waits_for_earlier_work(counter):
    stream, side = torch.ocl.current_stream(), torch.ocl.Stream()
    counter.add_(1).mul_(1)
    with stalled(side):
        stream.wait_stream(side)
        counter.add_(1)
        torch.ocl.Event(enable_timing=True).record()
        counter.mul_(3)
        assert not stream.query()
    assert counter.cpu().eq(6).all()


def test_threads_keep_their_order_while_another_times(counter):
    stream = torch.ocl.current_stream()

    def count(times_it):
        with torch.ocl.stream(stream):
            for step in range(3 * A_WHILE):
                counter.add_(1)
                if times_it and step % A_WHILE == 0:
                    torch.ocl.Event(enable_timing=True).record()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(count, [True, False]))
    assert counter.cpu().eq(6 * A_WHILE).all()


def test_a_native_handle_stays_the_streams_queue(counter):
    handle = torch.ocl.current_stream().native_handle
    assert by_events(lambda: counter.add_(1)) > 0
    for _ in range(A_WHILE):
        counter.add_(1)
    assert next_queue(counter).int_ptr == handle


@contextmanager
def ticking(monkeypatch, tick):
    """Event times count such ticks, both for the core and for PyOpenCL."""
    true_times = cl.Event.profile.fget

    def in_ticks(event):
        return SimpleNamespace(**{at: int(getattr(true_times(event), at) / tick) for at in ("queued", "start", "end")})

    def query(real, event, what, size, answer, written):
        error = real(event, what, size, answer, written)
        reported = ctypes.c_uint64.from_address(answer)
        reported.value = int(reported.value / tick)
        return error

    monkeypatch.setattr(cl.Event, "profile", property(in_ticks))
    with intercepted("clGetEventProfilingInfo", query):
        yield


@pytest.mark.parametrize("tick", [APPLE_TICK, 1])
def test_apples_event_times_are_calibrated(monkeypatch, tick):
    apple = targets.for_platform("Apple").traits(Capabilities())
    with ticking(monkeypatch, tick), stand_in(apple) as device:
        assert core.tick_nanoseconds(device.index) == pytest.approx(tick, rel=0.05)
        start, end = torch.ocl.Event(enable_timing=True), torch.ocl.Event(enable_timing=True)
        began = time.perf_counter()
        start.record()
        start.synchronize()
        time.sleep(0.05)
        end.record()
        end.synchronize()
        assert 0.95 * 50 < start.elapsed_time(end) < 1.05e3 * (time.perf_counter() - began)

        x = torch.zeros(64, device="ocl").add_(1)
        with torch_ocl.profile() as profile:
            x.add_(1).cpu()
            time.sleep(0.05)
            x.add_(1)
        first, second = (run for call in profile.calls for run in call.kernels)
        assert 0.95 * 0.05 < second.start - first.start < 1.05 * (time.perf_counter() - began)
