import gc
import random

import pytest
import torch
from runtime.driver_control import ALLOCATION_FAILURE, commands_ending_with, intercepted, refusing
from support import on_device_only

from torch_ocl import targets
from torch_ocl.runtime import devices

MIB = 1 << 20


def allocate(size):
    return torch.empty(size, dtype=torch.uint8, device="ocl")


def assert_device_works():
    assert torch.full((3,), 2.0, device="ocl").tolist() == [2, 2, 2]


@pytest.fixture(autouse=True)
def empty_cache():
    assert_device_works()
    gc.collect()
    torch.ocl.empty_cache()
    torch.ocl.reset_accumulated_memory_stats()


@pytest.fixture
def room_for_64_mib():
    torch.ocl.set_per_process_memory_fraction((torch.ocl.memory_reserved() + 64 * MIB) / torch.ocl.mem_get_info()[1])
    yield
    torch.ocl.set_per_process_memory_fraction(1.0)


def test_statistics_follow_tensors(monkeypatch):
    monkeypatch.setattr(type(targets.of(devices.device().hardware)), "free_memory", lambda *_: 1 << 60)
    before, (free, total) = torch.ocl.memory_allocated(), torch.ocl.mem_get_info()
    torch.ocl.reset_peak_memory_stats()
    tensor = allocate(4 * MIB)
    assert torch.ocl.memory_allocated() == torch.accelerator.memory_allocated() == before + 4 * MIB
    assert torch.ocl.mem_get_info() == torch.accelerator.get_memory_info() == (free - 4 * MIB, total)
    del tensor
    assert torch.ocl.memory_allocated() == before
    assert torch.ocl.max_memory_allocated() == torch.accelerator.max_memory_allocated() == before + 4 * MIB
    assert torch.ocl.max_memory_reserved() == torch.ocl.memory_reserved() >= before + 4 * MIB
    assert f"{(before + 4 * MIB) / MIB:.1f}" in torch.ocl.memory_summary()


@pytest.mark.parametrize("empty", [torch.ocl.empty_cache, torch.accelerator.empty_cache])
def test_empty_cache_returns_buffers_to_the_driver(empty):
    before, released = torch.ocl.memory_reserved(), []
    kept = allocate(MIB)
    [allocate(MIB) for _ in range(3)]
    with intercepted("clReleaseMemObject", lambda real, buffer: released.append(buffer) or real(buffer)):
        empty()
    assert len(released) == 3
    assert torch.ocl.memory_reserved() == before + kept.nbytes


def test_the_cache_is_freed_before_giving_up(room_for_64_mib):
    allocate(48 * MIB)
    assert allocate(32 * MIB).nbytes == 32 * MIB
    assert torch.ocl.memory_stats()["num_alloc_retries"] == 1


def test_out_of_memory_gives_the_sizes(room_for_64_mib):
    kept = allocate(48 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match=r"allocate 32.00 MiB on ocl:0, which allows .* MiB is allocated"):
        allocate(32 * MIB)
    before = torch.ocl.memory_allocated()
    with pytest.raises(torch.OutOfMemoryError):
        kept.clone()
    assert torch.ocl.memory_allocated() == before
    assert torch.ocl.memory_stats()["num_ooms"] == 2
    assert_device_works()


def test_a_tensor_beyond_the_largest_buffer():
    with pytest.raises(torch.OutOfMemoryError, match="in one tensor"):
        allocate(torch.ocl.get_device_properties().largest_buffer + 1)
    assert_device_works()


@pytest.mark.parametrize(
    "entry_point, op",
    [
        ("clEnqueueNDRangeKernel", lambda: torch.full((3,), 2.0, device="ocl")),
        ("clEnqueueWriteBuffer", lambda: torch.full((3,), 2.0).to("ocl")),
    ],
)
def test_a_driver_that_runs_out_at_first_use(entry_point, op):
    allocate(8 * MIB)
    cached = torch.ocl.memory_reserved()
    with refusing(entry_point, ALLOCATION_FAILURE, times=1):
        assert op().tolist() == [2, 2, 2]
    assert torch.ocl.memory_reserved() < cached
    with (
        refusing(entry_point, ALLOCATION_FAILURE, times=2),
        pytest.raises(torch.OutOfMemoryError, match="is allocated"),
    ):
        op()
    assert_device_works()


def test_a_driver_that_runs_out_after_accepting_the_work():
    tensor = torch.full((3,), 2.0, device="ocl")
    allocate(8 * MIB)
    cached = torch.ocl.memory_reserved()
    with commands_ending_with(ALLOCATION_FAILURE), pytest.raises(torch.OutOfMemoryError, match="is allocated"):
        tensor.cpu()
    assert torch.ocl.memory_reserved() < cached
    assert_device_works()


def test_live_tensors_never_share_memory():
    chooser, live = random.Random(0), {}
    for step in range(300):
        live[step] = torch.full((chooser.choice([1, 100, 129, 5000, 5100]),), float(step), device="ocl")
        if chooser.random() < 0.6:
            del live[chooser.choice(list(live))]
    assert all(tensor.cpu().eq(step).all() for step, tensor in live.items())


@pytest.mark.parametrize("fraction", [-0.1, 1.5, float("nan")])
def test_a_bad_fraction(fraction):
    with pytest.raises(ValueError, match="Invalid fraction"):
        torch.ocl.set_per_process_memory_fraction(fraction)


def test_freed_pinned_memory_is_bounded():
    released = []
    with intercepted("clReleaseMemObject", lambda real, buffer: released.append(buffer) or real(buffer)):
        sizes = [mebibytes * MIB for mebibytes in range(64, 128, 8)]
        addresses = [torch.empty(size, dtype=torch.uint8, pin_memory=True).data_ptr() for size in sizes]
    assert 0 < sum(sizes[len(released) :]) <= 256 * MIB
    assert torch.empty(sizes[-1], dtype=torch.uint8, pin_memory=True).data_ptr() == addresses[-1]


@pytest.mark.filterwarnings("ignore::torch_ocl.conv.WorkspaceWarning")
def test_a_plan_that_no_longer_fits_gives_way_to_a_leaner_one(monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", "im2col,direct")
    x, weight = torch.randn(4, 16, 65, 67), torch.randn(16, 16, 5, 5)
    operands = x.to("ocl"), weight.to("ocl")
    torch.ocl.reset_peak_memory_stats()
    with on_device_only():
        torch.conv2d(*operands)
    assert torch.ocl.max_memory_allocated() - torch.ocl.memory_allocated() > 8 * MIB
    torch.ocl.empty_cache()
    torch.ocl.set_per_process_memory_fraction((torch.ocl.memory_reserved() + 4 * MIB) / torch.ocl.mem_get_info()[1])
    try:
        with on_device_only():
            for _ in range(2):
                torch.testing.assert_close(torch.conv2d(*operands).cpu(), torch.conv2d(x, weight), rtol=1e-4, atol=1e-3)
    finally:
        torch.ocl.set_per_process_memory_fraction(1.0)
    assert torch.ocl.memory_stats()["num_ooms"] == 1
