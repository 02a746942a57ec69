"""What PyTorch leaves to a backend's kernels, beyond their mathematics."""

import contextlib
import random

import pytest
import torch
from support import assert_matches_cpu, on_device_only

import torch_ocl
from torch_ocl import dispatch
from torch_ocl.plan import planner


@pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")
@pytest.mark.parametrize("excluded", [dispatch.Key.UNDEFINED, dispatch.Key.KERNEL | dispatch.Key.COMPOUND], ids=str)
@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=["foreach", "fused"])
def test_backward_notices_an_optimizer_step(options, excluded):
    weight = torch.ones(3).to("ocl").requires_grad_()
    weight.grad, loss = torch.ones(3).to("ocl"), (weight * weight).sum()
    with dispatch.exclude(excluded):
        torch.optim.Adam([weight], **options).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    "write",
    [
        lambda written, read: torch._foreach_zero_(written),
        lambda written, read: torch._foreach_copy_(written, read),
        lambda written, read: torch._foreach_add_(written, read),
        lambda written, read: torch.ops.aten._foreach_neg.out(read, out=written),
        lambda written, read: torch.unbind_copy(torch.stack(read), out=written),
        lambda written, read: torch.split_with_sizes_copy(torch.cat(read), [2, 2], out=written),
        lambda written, read: torch._amp_foreach_non_finite_check_and_unscale_(written, read[0][:1] * 0, read[1][:1]),
    ],
)
def test_each_written_item_of_a_list_gets_a_new_version(write):
    for _ in range(2):  # planned, and then replayed
        written, read = ([torch.ones(2).to("ocl") for _ in range(2)] for _ in range(2))
        write(written, read)
        assert [tensor._version > 0 for tensor in written + read] == [True, True, False, False]


def test_an_inference_tensor_in_a_list_cannot_be_updated_outside_inference_mode():
    with torch.inference_mode():
        tensors = [torch.ones(2).to("ocl")]
        torch._foreach_zero_(tensors)
    with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
        torch._foreach_zero_(tensors)


def test_lists_whose_items_overlap_are_updated_in_order():
    chance = random.Random(0)
    for _ in range(40):
        starts = [[4 * chance.randrange(5) for _ in range(3)] for _ in range(2)]
        op = chance.choice([torch._foreach_add_, torch._foreach_copy_])
        assert_matches_cpu(lambda x: op(*([x[at : at + 4] for at in side] for side in starts)), torch.randn(20))  # noqa: B023


def test_views_of_one_buffer_still_share_a_launch():
    views = list(torch.ones(12).to("ocl").split(4))
    with on_device_only(), torch_ocl.profile() as profile:
        torch._foreach_mul_(views, views)
    assert [(row.name, row.launches) for row in profile.by_op()] == [("aten::_foreach_mul_.List", 1)]


@contextlib.contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex128], ids=str)
def test_deterministic_mode_fills_new_memory(dtype):
    def make(device):
        grown = torch.zeros(3, dtype=dtype).to(device).resize_(7)
        return torch.empty(5, dtype=dtype, device=device), torch.empty_like(grown), grown

    with deterministic(), on_device_only():
        torch.testing.assert_close([new.cpu() for new in make("ocl")], make("cpu"), equal_nan=True)


def test_a_lazy_clone_is_a_copy():
    x = torch.ones(3).to("ocl")
    assert torch._lazy_clone(x).add_(x).tolist() == [2, 2, 2] and x.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "op",
    [
        lambda a, b: torch.linalg.solve_triangular(torch._neg_view(a), torch._neg_view(b), upper=True),
        lambda a, b: torch.linalg.solve_triangular(a, torch._neg_view(b), upper=True),
        lambda a, b: torch.repeat_interleave(torch._neg_view(a), 2),
        lambda a, b: torch._neg_view(a).neg_().resolve_neg(),
    ],
)
def test_ops_that_are_handed_the_negative_bit_apply_it(op):
    assert_matches_cpu(op, torch.eye(3) + torch.rand(3, 3), torch.randn(3, 3))


def test_an_output_with_the_negative_bit():
    """Not against the CPU, which gets this sign wrong."""
    a, b = (2 * torch.eye(2)).to("ocl"), torch.ones(2, 2).to("ocl")
    out = torch.linalg.solve_triangular(a, b, upper=True, out=torch._neg_view(torch.empty_like(b).T))
    assert out.resolve_neg().tolist() == [[0.5, 0.5], [0.5, 0.5]]


@pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")
def test_a_destroyed_op_leaves_no_route_to_the_next():
    x = torch.ones(2).to("ocl")
    for factor in range(1, 9):
        name = f"scale{factor // 2}"  # in turn a new name, and the same with another schema
        extra = ", int unused=0" * (factor % 2)
        with torch.library._scoped_library("passing", "FRAGMENT") as library:
            library.define(f"{name}(Tensor x{extra}) -> Tensor")
            library.impl(name, lambda x, factor=factor: x * factor, "CPU")
            assert getattr(torch.ops.passing, name)(x).tolist() == [factor] * 2


@pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")
def test_a_planner_that_comes_late_serves_shapes_already_seen(library):
    library.define("late(Tensor x) -> Tensor")
    library.impl("late", torch.neg, "CPU")
    x = torch.ones(2).to("ocl")
    assert torch.ops.other.late(x).tolist() == [-1, -1]
    planner("other::late")(lambda p, x: x)
    assert torch.ops.other.late(x).tolist() == [1, 1]
