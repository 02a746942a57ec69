"""Seeded property tests, across families, of the faults that users of other back ends report most."""

import random

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu, on_device_only

slow = pytest.mark.slow


def named(**functions):
    return pytest.mark.parametrize("function", functions.values(), ids=functions)


def random_window(rng, sizes):
    """The sizes of a larger tensor, and a function that gives a permuted, stepped and offset view of it."""
    order = rng.sample(range(len(sizes)), len(sizes))
    cuts = [(rng.randrange(3), rng.randint(1, 2), sizes[dim]) for dim in order]
    slices = tuple(slice(start, start + step * size, step) for start, step, size in cuts)
    return [part.stop + 1 for part in slices], lambda whole: whole[slices].permute(*map(order.index, range(len(order))))


@slow
@named(
    copy_with_a_cast=lambda view, x, at: view.copy_(x.mul(9).long()),
    addcmul=lambda view, x, at: view.addcmul_(x, x),
    foreach=lambda view, x, at: torch._foreach_add_([view], [x]),
    masked_fill=lambda view, x, at: view.masked_fill_(x > 0, 7),
    index_put=lambda view, x, at: view.index_put_((at,), x),
    index_add=lambda view, x, at: view.index_add_(0, at, x),
    triu=lambda view, x, at: view.triu_(),
    cumsum=lambda view, x, at: torch.cumsum(x, 1, out=view),
    sum=lambda view, x, at: torch.sum(x[None].expand(2, -1, -1), 0, out=view),
    cat=lambda view, x, at: torch.cat(x.chunk(2), out=view),
    addmm=lambda view, x, at: view.addmm_(x[:, :1], x[:1]),
    sort=lambda view, x, at: torch.sort(x, out=(view, at.new_empty(0))),
)
def test_a_write_through_a_view_changes_that_view_alone(function):
    def write(whole, x, at):
        function(window(whole), x, at)

    rng = random.Random(0)
    for _ in range(8):
        sizes = rng.randint(2, 9), rng.randint(2, 9)
        whole, window = random_window(rng, sizes)
        assert_matches_cpu(write, torch.randn(whole), torch.randn(sizes), torch.randperm(sizes[0]))


@slow
@named(
    sum=lambda x: x.sum(1),
    logsumexp=lambda x: x.logsumexp(1),
    argmax=lambda x: x.argmax(1),
    softmax=lambda x: x.softmax(1),
    layer_norm=lambda x: F.layer_norm(x, x.shape[1:]),
    cumsum=lambda x: x.cumsum(1),
    sort=lambda x: x.sort(stable=True),
    topk=lambda x: x.topk(3).values,
    nonzero=lambda x: (x > 0).nonzero().contiguous(),
    product=lambda x: x @ x.T,
)
def test_widths_just_past_a_power_of_two(kernel_kind, function):
    for power in (3, 5, 8, 10, 12, 16):
        x = torch.randint(-64, 64, (3, 2**power + 1)) / 8  # so that sums are exact in any order
        x[:, -1] = 9
        assert_matches_cpu(function, x, rtol=1e-5, atol=1e-5)


@named(
    pointwise=lambda x: x * x[:1],
    sum=lambda x: x.sum(1),
    softmax=lambda x: x.softmax(1),
    cumsum=lambda x: x.cumsum(1),
    sort=lambda x: x.sort(1).values,
    cat=lambda x: torch.cat([x, x], 1),
    masked=lambda x: x[x > 0],
    flip=lambda x: x.flip(1),
    product=lambda x: x @ x.mT,
    unique=lambda x: x.detach().unique(),
)
def test_zero_size_dimensions(function):
    for sizes in [(0, 3, 2), (3, 0, 2), (3, 2, 0), (0, 0, 0)]:
        assert_matches_cpu(function, torch.randn(sizes, requires_grad=True))


@slow
@named(
    clamp=lambda x: (x.clamp(-1, 1), x.clamp(x.flip(0)), F.hardtanh(x), x.relu()),
    extremes=lambda x: (x.maximum(x.flip(0)), x.minimum(x.flip(0)), x.amax(1), x.min(0), x.aminmax(dim=1)),
    order=lambda x: (x.sort(stable=True), x.topk(2).values, x.median(1).values, x.cummin(1)),
    pool=lambda x: F.max_pool2d(x[None], 2),
)
def test_nan_in_random_places(function):
    for share in (0.02, 0.3, 1):
        assert_matches_cpu(function, torch.randn(6, 37).masked_fill(torch.rand(6, 37) < share, torch.nan))


@slow
@named(
    moves=lambda x: (x.T.contiguous(), x.flip(0), F.pad(x, (1, 1)), x[x > 0], x.new_full((2,), 2**62 + 1)),
    reductions=lambda x: (x.sum(1), x.prod(0), x.amax(1), x.cumsum(1), x.median(1).values),
    order=lambda x: (x.unique(), torch.searchsorted(x.sort().values, x + 1), torch.isin(x, x[0] + 1)),
    product=lambda x: x @ x.T,
    sums_by_index=lambda x: x.index_add(0, x[:, 0] % 2, x),
)
def test_64_bit_integers_never_pass_through_a_float(function):
    assert_matches_cpu(function, 2**60 + torch.randint(-20, 20, (5, 19)))


@slow
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.bfloat16], ids=str)
def test_bool_promotion(dtype):
    def mix(mask, x):
        return mask + x, mask * x, mask / 2, mask.where(mask, x), torch.cat([mask, x]), mask.sum(), mask.cumsum(0)

    assert_matches_cpu(mix, torch.rand(33) < 0.5, torch.randint(3, (33,)).to(dtype))


@slow
@named(
    normal=lambda x, generator: x.clone().normal_(generator=generator),
    bernoulli=lambda x, generator: torch.bernoulli(x, generator=generator),
    multinomial=lambda x, generator: x.multinomial(20, generator=generator),
    poisson=lambda x, generator: torch.poisson(x, generator),
    randperm=lambda x, generator: torch.randperm(99, generator=generator, device="ocl"),
)
def test_a_generator_advances_alone_and_its_state_restores(function):
    x, generator = torch.rand(99).to("ocl"), torch.Generator("ocl").manual_seed(3)
    function(x, generator)
    state, others = generator.get_state(), (torch.ocl.get_rng_state(), torch.get_rng_state())
    with on_device_only():
        first, second = function(x, generator), function(x, generator)
        assert first.equal(function(x, generator.set_state(state))) and not first.equal(second)
    torch.testing.assert_close((torch.ocl.get_rng_state(), torch.get_rng_state()), others)
