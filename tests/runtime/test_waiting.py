"""How the host waits, on drivers whose callbacks are prompt, late, refused, or the only sign of a hang."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from runtime.driver_control import intercepted, stalled, stand_in
from support import card

from torch_ocl import targets

HUNG = -777  # Intel's status for the events of a hung GPU
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)


@pytest.fixture(scope="module", autouse=True)
def device():
    with stand_in():
        yield


def wait_out_a_stall(seconds=0.05):
    with stalled() as release:
        event = torch.ocl.current_stream().record_event()
        threading.Timer(seconds, release).start()
        event.synchronize()
        assert event.query()


@contextmanager
def callbacks_held(status=0):
    """Gives the callbacks that were asked for, which the driver never calls."""
    held = []

    def hold(real, event, when, callback, data):
        held.append((event, lambda: _Callback(callback)(event, 0, data)))
        return status

    with intercepted("clSetEventCallback", hold):
        yield held


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's timer slack")
def test_the_callback_ends_a_wait_where_sleeps_are_coarse():
    set_timer_slack = 29  # sleeps are rounded up by this much, as they are by 15.6 ms on Windows

    def wait():
        ctypes.CDLL(None).prctl(set_timer_slack, ctypes.c_ulong(30 * 10**9), 0, 0, 0)
        event.synchronize()

    with stalled() as release:
        event = torch.ocl.current_stream().record_event()
        waiter = threading.Thread(target=wait)
        waiter.start()
        time.sleep(0.1)
        release()
        waiter.join(10)
        assert not waiter.is_alive()


@pytest.mark.parametrize("status", [0, -6], ids=["late", "refused"])
def test_a_wait_does_not_depend_on_its_callback(status):
    with callbacks_held(status) as held:
        wait_out_a_stall()
    ((_, call_back),) = held
    call_back()  # after the wait has ended, and its event is gone
    wait_out_a_stall()


def poll(subject):
    while not subject.query():
        time.sleep(0.001)


@pytest.mark.parametrize(
    "wait",
    [
        lambda stream: stream.synchronize(),
        lambda stream: stream.record_event().synchronize(),
        lambda stream: poll(stream.record_event()),
        poll,
    ],
    ids=["stream", "event", "event query", "stream query"],
)
def test_a_hang_that_the_driver_tells_only_to_a_waiter(wait):
    """As in Intel's driver, whose own thread waits for each event that has a callback."""
    looks = Counter()

    def status(real, event, what, size, answer, written):
        error = real(event, what, size, answer, written)
        looks[event] += event in dict(held)
        if looks[event] > 3:  # its thread takes a while
            ctypes.c_int.from_address(answer).value = HUNG
        return error

    with (
        callbacks_held() as held,
        intercepted("clGetEventInfo", status),
        stalled(),
        pytest.raises(RuntimeError, match=f"{HUNG}.*reset or lost"),
    ):
        wait(torch.ocl.current_stream())


def test_ctrl_c_ends_a_wait_for_a_callback():
    with stalled():
        event = torch.ocl.current_stream().record_event()
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            event.synchronize()
    event.synchronize()
    assert event.query()


@pytest.mark.skipif(sys.platform == "win32", reason="there it is asked")
def test_nvidias_driver_is_asked_for_no_callback():
    with stand_in(targets.of(card(90)).traits(card(90))), callbacks_held() as held:
        wait_out_a_stall()
    assert not held
