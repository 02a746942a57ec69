"""Pointwise ops and copies on any strides, offsets and broadcasting, and the layout and dtype of their results."""

import itertools
import math
import random
import warnings

import pytest
import torch
from support import assert_matches_cpu

from torch_ocl import fallback
from torch_ocl.kernels import float8
from torch_ocl.kernels.promotion import empty_following, result_type
from torch_ocl.plan import Builder
from torch_ocl.plan.specs import Scalar, Slots
from torch_ocl.runtime.limits import limited

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32]


def random_view(rng, sizes, broadcasts=True):
    """A tensor that broadcasts to `sizes`, with permuted dimensions, gaps and an offset."""
    sizes = [1 if broadcasts and rng.random() < 0.2 else size for size in sizes]
    order = rng.sample(range(len(sizes)), len(sizes))
    steps = [rng.choice([1, 1, 1, 2]) for _ in sizes]
    starts = [rng.choice([0, 0, 0, 1]) for _ in sizes]
    base = torch.randn([sizes[dim] * steps[dim] + starts[dim] for dim in order])
    base = base.permute([order.index(dim) for dim in range(len(sizes))])
    return base[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]


def test_result_strides_are_the_cpus():
    rng = random.Random(0)
    for _ in range(500):
        sizes = [rng.choice([1, 2, 3, 4]) for _ in range(rng.randint(1, 5))]
        a, b = random_view(rng, sizes), random_view(rng, sizes[rng.randrange(len(sizes)) :])
        planned = empty_following(Builder(), torch.float32, *Slots().describe((a, b)))
        assert planned.strides == (a * b).stride(), (a.shape, a.stride(), b.shape, b.stride())


def test_result_dtypes_are_the_cpus():
    operands = [True, 2, 2.5, *(torch.ones(shape, dtype=dtype) for shape in ((), (1,)) for dtype in DTYPES)]
    for pair in itertools.product([*operands, torch.ones((), dtype=torch.float64)], repeat=2):
        specs = [Slots().describe(value) if torch.is_tensor(value) else Scalar.of(value, 0, []) for value in pair]
        assert result_type(*specs) == torch.result_type(*pair), pair


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 11))])
def test_random_views(kernel_kind, seed):
    rng = random.Random(seed)
    for _ in range(3):
        sizes = [rng.choice([0, 1, 2, 3, 4, 8, 8, 17, 17]) for _ in range(rng.randint(1, 4))]
        target = random_view(rng, sizes, broadcasts=False)
        assert_matches_cpu(lambda a, b: (a * b, a.mul_(b)), target, random_view(rng, sizes))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_lengths_around_a_vector_and_a_chunk(kernel_kind, dtype):
    for length in (0, 1, 7, 8, 9, 1025, 16384, 16385):
        assert_matches_cpu(torch.mul, torch.randn(length).to(dtype), torch.randn(length).to(dtype))


def test_rows_of_any_length_with_a_broadcast_operand(kernel_kind):
    for length in (3, 8, 49, 20001):
        assert_matches_cpu(torch.mul, torch.randn(5, length), torch.randn(length))


def test_a_write_through_a_view_leaves_its_neighbours(kernel_kind):
    def write(x):
        x[1:-1, 1:-2].mul_(x[0, :8])
        return x

    assert_matches_cpu(write, torch.randn(6, 11))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        pytest.param(torch.float32, torch.float32, marks=pytest.mark.slow),
        (torch.float32, torch.bfloat16),
        pytest.param(torch.float16, torch.float32, marks=pytest.mark.slow),
        pytest.param(torch.bfloat16, torch.bfloat16, marks=pytest.mark.slow),
        pytest.param(torch.int64, torch.int64, marks=pytest.mark.slow),
        pytest.param(torch.bool, torch.bool, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("sizes", [(3, 132, 68), (2, 67, 131)])
def test_transposing_copy(kernel_kind, sizes, source, target):
    values = (torch.randn(sizes) * 2).long() if source == torch.bool else torch.randn(sizes) * 100
    assert_matches_cpu(torch.Tensor.copy_, torch.empty(sizes, dtype=target).mT.contiguous(), values.to(source).mT)


@pytest.mark.slow
@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(DTYPES, 2)))
def test_every_cast(kernel_kind, source, target):
    assert_matches_cpu(torch.Tensor.to, (torch.rand(37) * 120).to(source), target)


def test_float64_casts_and_fills_without_fp64():
    patterns = torch.randint(-(2**63), 2**63 - 1, (2000,))
    edges = torch.tensor(
        [0.0, -0.0, math.inf, math.nan, 1 + 2**-24, 1 + 3 * 2**-24, 2**-150, 2**-149], dtype=torch.double
    )
    doubles = torch.cat(
        [
            edges,
            patterns.view(torch.double),
            torch.randn(2000).double() * 10.0 ** torch.linspace(-50, 40, 2000).double(),
        ]
    )

    def convert(doubles, floats, longs, whole):
        return doubles.float(), floats.double(), longs.double(), whole.long(), doubles.bool(), whole.clone().fill_(0.1)

    whole = torch.randn(2000).double() * 2.0 ** torch.linspace(-2, 60, 2000)
    with limited(fp64=False):
        longs = patterns >> torch.randint(64, (2000,))
        assert_matches_cpu(convert, doubles, patterns.view(torch.float32), longs, whole, rtol=0, atol=0)


def test_complex_tensors_fill_copy_and_cast():
    def use(z):
        return z.conj().clone(), z.bool(), torch.full_like(z, 1 - 2j), torch.complex(z.imag, z.real)

    assert_matches_cpu(use, torch.tensor([1 + 2j, 0, 3j]))


@pytest.mark.slow
def test_polar_form_and_conjugate():
    def use(z):
        return torch.polar(z.abs(), z.angle()), z.conj().angle(), z.conj_physical(), z.clone().conj_physical_()

    assert_matches_cpu(use, torch.randn(3, 5, dtype=torch.complex64).T)


def test_rotation_by_complex_products(kernel_kind):
    def rotate(x, turns):
        pairs = torch.view_as_complex(x)
        return torch.view_as_real(pairs * turns), turns.conj() * turns[:1], turns.clone().mul_(turns)

    assert_matches_cpu(rotate, torch.randn(2, 5, 4, 2, requires_grad=True), torch.randn(4, 5, dtype=torch.complex64).T)


@pytest.mark.parametrize(
    "dtype",
    [torch.float8_e4m3fn, *(pytest.param(dtype, marks=pytest.mark.slow) for dtype in float8.DTYPES[1:])],
)
def test_casts_of_8_bit_floats_give_the_cpus_bits(kernel_kind, dtype):
    every_byte = torch.arange(256, dtype=torch.uint8).view(dtype)
    every_half = torch.arange(-(2**15), 2**15).short().view(torch.float16).float()
    near_ties = torch.cat([every_half, every_half.nextafter(torch.tensor(1e9)), torch.tensor([1e30, -1e-40])])
    assert_matches_cpu(lambda x: (x.float(), x.float().signbit() & (x.float() == 0)), every_byte, rtol=0, atol=0)
    assert_matches_cpu(lambda x: x.to(dtype).view(torch.uint8), near_ties[~near_ties.isnan()])
    assert_matches_cpu(lambda x: x.to(dtype).float(), torch.tensor([torch.nan, -torch.nan, 1.3]))


@pytest.mark.slow
@pytest.mark.parametrize("other", [torch.bfloat16, torch.float64, torch.int32, torch.bool, torch.float8_e5m2])
def test_8_bit_floats_meet_other_dtypes(other):
    assert_matches_cpu(lambda x: x.to(other).T.to(torch.float8_e4m3fn).to(other).float(), 9 * torch.randn(5, 7))


def test_a_copy_that_no_kernel_takes_falls_back():
    x = torch.rand(4, 6) + 0.5
    with fallback.report() as report, warnings.catch_warnings(action="ignore"):
        scales = x.to("ocl")[:, ::2].to(torch.float8_e8m0fnu).float()
    torch.testing.assert_close(scales.cpu(), x[:, ::2].to(torch.float8_e8m0fnu).float())
    assert {(row.op, row.kind) for row in report.rows} == {("aten::copy_", "explicit")}


def test_rows_of_a_few_elements():
    assert_matches_cpu(torch.add, torch.randn(2, 37, 3), torch.randn(2, 37, 1))
