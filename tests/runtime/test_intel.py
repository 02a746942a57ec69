"""Intel's driver for its GPUs, as far as a stand-in can show it."""

import ctypes
from types import SimpleNamespace

import pytest
import torch
from runtime.driver_control import OUT_OF_RESOURCES, Reporting, commands_ending_with, intercepted, refusing, stand_in

from torch_ocl import targets
from torch_ocl.runtime import devices, drivers
from torch_ocl.runtime.programs import ProgramCache, build_options
from torch_ocl.targets import queries
from torch_ocl.targets.intel.driver import UNRESTRICTED_SIZE, WIDE_ADDRESSES

GIB, INVALID_BUFFER_SIZE = 1 << 30, -61


def described(platform="Intel(R) OpenCL Graphics", kind=4):
    sizes = {"global_mem_size": 16 * GIB, "max_mem_alloc_size": 4 * GIB}
    return drivers.describe(Reporting(type=kind, platform=SimpleNamespace(name=platform), **sizes))


@pytest.fixture(scope="module")
def arc():
    hardware, reported = described(), devices.device(0).handle.max_mem_alloc_size
    with stand_in(targets.of(hardware).traits(hardware), memory=4 * reported, largest_buffer=4 * reported) as device:
        yield device


def fill():
    return torch.full((3,), 2.0, device="ocl")


def test_a_launch_that_is_short_of_memory_is_tried_again(arc):
    fill()
    torch.empty(8 << 20, device="ocl")
    cached = torch.ocl.memory_reserved()
    with refusing("clEnqueueNDRangeKernel", OUT_OF_RESOURCES, times=1):
        assert fill().tolist() == [2, 2, 2]
    assert torch.ocl.memory_reserved() < cached


def test_a_second_refusal_names_both_causes(arc):
    with refusing("clEnqueueNDRangeKernel", OUT_OF_RESOURCES, times=2):
        with pytest.raises(torch.OutOfMemoryError, match="out of memory.*reset or lost"):
            fill()
        assert fill().tolist() == [2, 2, 2]


def test_a_hung_gpu_is_not_taken_for_a_full_one(arc):
    with (
        refusing("clEnqueueNDRangeKernel", OUT_OF_RESOURCES, times=2),
        commands_ending_with(-777),
        pytest.raises(RuntimeError, match="-777.*reset or lost") as raised,
    ):
        fill()
    assert not isinstance(raised.value, torch.OutOfMemoryError)


def test_another_driver_is_not_asked_twice():
    with (
        stand_in(),
        refusing("clEnqueueNDRangeKernel", OUT_OF_RESOURCES, times=1),
        pytest.raises(RuntimeError, match="-5.*may be out of memory.*reset or lost"),
    ):
        fill()


def test_only_a_buffer_above_the_reported_limit_has_the_flag(arc):
    reported, asked = arc.handle.max_mem_alloc_size, []

    def create(real, context, flags, size, host, status):
        asked.append(bool(flags & UNRESTRICTED_SIZE))
        if size > reported and not asked[-1]:
            ctypes.c_int.from_address(status).value = INVALID_BUFFER_SIZE
            return None
        return real(context, flags & ~UNRESTRICTED_SIZE, 64, host, status)

    torch.ocl.empty_cache()
    with intercepted("clCreateBuffer", create):
        sizes = [torch.empty(size, dtype=torch.uint8, device="ocl").nbytes for size in (1 << 20, 2 * reported)]
    torch.ocl.empty_cache()
    assert sizes == [1 << 20, 2 * reported] and asked == [False, True]


@pytest.mark.parametrize(
    ("platform", "kind", "is_unlocked"),
    [
        ("Intel(R) OpenCL Graphics", 4, True),
        ("Intel(R) OpenCL HD Graphics", 4, True),
        ("Intel(R) OpenCL", 4, False),
        ("Intel(R) OpenCL", 2, False),
        ("rusticl", 4, False),
    ],
)
def test_large_buffers_come_with_their_build_option(platform, kind, is_unlocked):
    hardware, real = described(platform, kind), devices.device(0)
    assert hardware.largest_buffer == (16 if is_unlocked else 4) * GIB
    assert bool(targets.of(hardware).traits(hardware).large_buffer_flags) == is_unlocked
    assert (WIDE_ADDRESSES in ProgramCache(real.handle, hardware, lambda: real.context)._options) == is_unlocked


@pytest.mark.parametrize(
    ("version", "is_unlocked"), [(0x0300_0000, False), (0x030D_C008, True)], ids=["Iris Xe", "Arc"]
)
def test_a_gpu_without_64_bit_integers_keeps_its_limit(version, is_unlocked, monkeypatch):
    monkeypatch.setattr(queries, "integers", lambda device, code, kind=None: (version,) * (code == 0x4250))
    hardware = described()
    assert hardware.largest_buffer == (16 if is_unlocked else 4) * GIB
    assert (WIDE_ADDRESSES in build_options(hardware)) == is_unlocked
