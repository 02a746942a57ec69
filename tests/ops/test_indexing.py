import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu, on_device_only, relative_error

from torch_ocl.runtime.limits import limited


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def strided(*sizes):
    """Transposed, with gaps and an offset."""
    return torch.randn(*reversed(sizes), 2)[..., 1].permute(*reversed(range(len(sizes))))


def test_gather_and_its_gradient(kernel_kind):
    assert_matches_cpu(torch.gather, strided(7, 9).requires_grad_(), 1, torch.randint(9, (6, 20)))


@pytest.mark.parametrize("width", [3, 64])  # by element and atomically; by vector and sorted
def test_embedding_with_repeated_and_padding_indices(kernel_kind, width):
    indices = torch.randint(40, (5, 60)) * (torch.rand(5, 60) < 0.4)
    assert_matches_cpu(F.embedding, indices, torch.randn(40, width, requires_grad=True), 3, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    "indexer",
    [
        lambda x, rows, columns: x[rows],
        lambda x, rows, columns: x[rows, :, columns],
        lambda x, rows, columns: x[:, rows, columns.cpu()],
        lambda x, rows, columns: x[:, x[0] > 0],
        lambda x, rows, columns: x[rows[:0]],
    ],
)
def test_advanced_indexing(indexer):
    assert_matches_cpu(indexer, strided(4, 5, 6).requires_grad_(), torch.randint(-4, 4, (3, 1)), torch.tensor([5, -6]))


def test_assignment_writes_through_a_view():
    def assign(base, rows, values):
        view = base.t()[1:]
        view[rows] = values
        view[view > 1] = -1
        view[view < -1] *= 2
        return base

    assert_matches_cpu(assign, torch.randn(5, 7), torch.tensor([4, -1, 0]), torch.randn(5))


@pytest.mark.parametrize(
    ("reduce", "include_self"), [("amax", False), pytest.param("mean", True, marks=pytest.mark.slow)]
)
def test_scatter_reduce_keeps_nan(kernel_kind, reduce, include_self):
    source = torch.randn(3, 30)
    source[1, 4] = torch.nan
    arguments = torch.randn(3, 9), 1, torch.randint(7, (3, 30)), source, reduce
    assert_matches_cpu(torch.scatter_reduce, *arguments, include_self=include_self)


def test_int64_sums_carry_between_their_halves(kernel_kind):
    source = torch.randint(-(1 << 55), 1 << 55, (200,))
    assert_matches_cpu(torch.index_add, torch.zeros(3, dtype=torch.int64), 0, torch.randint(3, (200,)), source)


def test_deterministic_scatter_lets_the_last_write_win(deterministic):
    with limited(kind="gpu"):
        assert_matches_cpu(torch.scatter, torch.randn(2, 5), 1, torch.randint(4, (2, 300)), torch.randn(2, 300))


def test_deterministic_sums_repeat_their_bits(deterministic):
    index, source = torch.randint(3, (20000,)), torch.rand(20000)
    exact = torch.zeros(3, dtype=torch.float64).index_add(0, index, source.double())
    with limited(kind="gpu"), on_device_only():
        sums = [torch.zeros(3, device="ocl").index_add_(0, index.to("ocl"), source.to("ocl")).cpu() for _ in range(3)]
    assert all(torch.equal(total, sums[0]) for total in sums)
    assert relative_error(sums[0], exact) < 1e-6


@pytest.mark.parametrize(
    "dtype",
    [torch.bfloat16, *(pytest.param(d, marks=pytest.mark.slow) for d in (torch.float32, torch.int8, torch.bool))],
)
@pytest.mark.parametrize(
    ("sizes", "index_sizes", "dim"),
    [
        ((11, 5, 9), (1, 5, 70), 2),
        pytest.param((3, 11, 9), (3, 1, 70), 2, marks=pytest.mark.slow),
        pytest.param((3, 5, 9), (3, 5, 70), 2, marks=pytest.mark.slow),
        pytest.param((2, 3, 300), (2, 1, 5000), 2, marks=pytest.mark.slow),
        pytest.param((3, 9, 8), (3, 70, 1), 1, marks=pytest.mark.slow),
        pytest.param((9, 3, 8), (70, 3, 1), 0, marks=pytest.mark.slow),
    ],
    ids=["shared by a batch", "shared by heads", "unshared", "long lines", "vectors in lines", "vectors"],
)
def test_sorted_sums_in_any_layout(deterministic, dtype, sizes, index_sizes, dim):
    index = (torch.rand(index_sizes) ** 4 * sizes[dim]).long()  # runs both long and short
    source_sizes = (*sizes[:dim], index_sizes[dim], *sizes[dim + 1 :])
    table, source = torch.randint(-9, 9, sizes).to(dtype), torch.randint(-9, 20, source_sizes).to(dtype)
    exact = table.double().scatter_add(dim, index.expand(source_sizes), source.double())
    with limited(kind="gpu"), on_device_only():
        result = table.to("ocl").scatter_add(dim, index.to("ocl").expand(source_sizes), source.to("ocl"))
    assert torch.equal(result.cpu(), exact.long().to(dtype))


@pytest.mark.slow
def test_take_and_put_count_in_logical_order():
    index = torch.tensor([[0, -1], [7, 7]])
    assert_matches_cpu(torch.take, strided(3, 4), index)
    assert_matches_cpu(torch.Tensor.put_, strided(3, 4), index, torch.randn(4), True)


def test_masks():
    x, mask = strided(30, 20), torch.rand(20) < 0.3
    assert_matches_cpu(torch.nonzero, x > 0)
    assert_matches_cpu(torch.nonzero_static, x > 2, size=40)
    assert_matches_cpu(torch.masked_select, x.requires_grad_(), mask)
    assert_matches_cpu(torch.masked_select, x.detach(), torch.zeros_like(mask))


@pytest.mark.parametrize("bad", [5, -6, 1 << 32, -(1 << 63)])
def test_a_bad_index_raises_and_touches_nothing(kernel_kind, bad):
    base = torch.zeros(15, device="ocl")
    with pytest.raises(IndexError, match="index_put"):
        base[5:10].index_put_((torch.tensor([bad, 1], device="ocl"),), torch.ones(2, device="ocl"))
        torch.ocl.synchronize()
    assert base.cpu().nonzero().tolist() == [[6]]


def test_too_short_a_source_for_a_mask_raises():
    x = torch.zeros(4, device="ocl")
    with pytest.raises(RuntimeError, match="fewer elements"):
        x.masked_scatter(x == 0, x[:3]).cpu()


def test_assert_async_raises_its_message():
    torch._assert_async(torch.tensor(True, device="ocl"), "fine")
    torch.ocl.synchronize()
    with pytest.raises(RuntimeError, match='it is "false"'):
        torch._assert_async(torch.tensor(False, device="ocl"), 'it is "false"')
        torch.ocl.synchronize()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, index: x.gather(0, index), "same number of dimensions"),
        (lambda x, index: x.index_add(0, index, x.long()), "same scalar type"),
        (lambda x, index: x[index.bool()[:1]], "shape of the mask"),
    ],
)
def test_wrong_arguments_raise_pytorchs_error(call, message):
    with pytest.raises((RuntimeError, IndexError), match=message):
        call(torch.zeros(2, 3, device="ocl"), torch.tensor([0, 1], device="ocl"))


@pytest.mark.parametrize("mode", ["mean", *(pytest.param(mode, marks=pytest.mark.slow) for mode in ("sum", "max"))])
@pytest.mark.parametrize("width", [5, 32])
def test_embedding_bag(mode, width):
    scales = torch.randn(12, requires_grad=True) if mode == "sum" else None
    arguments = torch.randint(6, (12,)), torch.randn(6, width, requires_grad=True), torch.tensor([0, 4, 4, 9])
    assert_matches_cpu(F.embedding_bag, *arguments, mode=mode, per_sample_weights=scales, padding_idx=2)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64, torch.bfloat16, torch.float64])
def test_every_size_of_element(kernel_kind, dtype):
    x, index = torch.randint(3, (6, 48)).to(dtype), torch.randint(6, (20,))
    assert_matches_cpu(torch.index_select, x, 0, index)
    assert_matches_cpu(torch.index_select, x, 1, index.int())
    assert_matches_cpu(torch.index_add, x, 0, index, x[index])
    assert_matches_cpu(torch.index_fill, x, 1, index, 1)
    assert_matches_cpu(torch.scatter_reduce, x, 1, index.expand(6, 20), x.roll(1), "amin", include_self=False)


def test_a_complex_value_fills_by_index():
    assert_matches_cpu(torch.index_fill, torch.randn(3, 4, dtype=torch.complex64), 1, torch.tensor([2, 0]), 1 - 2j)


def test_embedding_scales_gradients_by_frequency():
    table, index = torch.randn(6, 4, requires_grad=True), torch.tensor([1, 4, 1, 1])
    assert_matches_cpu(torch.nn.functional.embedding, index, table, scale_grad_by_freq=True)
