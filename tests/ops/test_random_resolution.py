"""Samplers at the ends of their range, against float64 formulas of the Philox words that they draw."""

import math
import random
import struct

import pytest
import torch
from scipy import stats
from support import on_device_only

from torch_ocl.runtime.limits import limited

slow = pytest.mark.slow

# Offsets at which seed 0's first word starts with 24 zeros, and with 24 ones.
LOW, HIGH = 48643752, 38471471


@pytest.fixture(autouse=True)
def without_fp64_or_fallback(request):
    with limited(fp64="float64" in request.node.name), on_device_only():
        yield


def philox(offset, subsequence=0):
    """The block of seed 0."""
    (b, a), (d, c) = divmod(offset, 2**32), divmod(subsequence, 2**32)
    for step in range(10):
        (first, next_d), (second, next_b) = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = second ^ b ^ step * 0x9E3779B9 % 2**32, next_b, first ^ d ^ step * 0xBB67AE85 % 2**32, next_d
    return a, b, c, d


def word(offset, lane=0):
    return philox(offset)[lane] << 32 | philox(offset + 1)[lane]


def tails(word):
    """The uniform number, and its distance from 1."""
    return word / 2**64, (2**64 - word) / 2**64


def exponential(word):
    below, above = tails(word)
    return -math.log1p(-below) if below < 0.5 else -math.log(above)


def start_at(offset):
    torch.ocl.set_rng_state(torch.tensor(list(struct.pack("QQ", 0, offset)), dtype=torch.uint8))


def full(value=0.0, count=4, dtype=torch.float32):
    return torch.full([count], value, dtype=dtype).to("ocl")


def first(offset, draw):
    start_at(offset)
    return draw().cpu().flatten()[0].item()


def test_the_offsets_are_extreme():
    assert (philox(LOW)[0] >> 8, philox(HIGH)[0] >> 8) == (0, 2**24 - 1)


TRIALS = {
    "number": lambda chance: full().bernoulli_(chance),
    "tensor": lambda chance: full(chance).bernoulli(),
    "dropout": lambda chance: ~torch.native_dropout(full(), chance, True)[1].cpu(),
}


@pytest.mark.parametrize("name", TRIALS)
def test_a_trial_tells_tiny_chances_apart(name):
    below = tails(word(LOW))[0]
    hits = [first(LOW, lambda: TRIALS[name](chance)) for chance in (0, 1e-12, below * 0.9, below * 1.1, 1)]  # noqa: B023
    assert hits == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("name", ["number", "dropout"])
def test_a_trial_reads_every_digit_of_its_chance(name):
    for offset in HIGH, LOW, *random.Random(0).sample(range(2**40), 5):
        drawn = (philox(offset)[0] >> 1 << 32 | philox(offset + 1)[0]) / 2**63
        assert not first(offset, lambda: TRIALS[name](drawn - 2**-52))  # noqa: B023
        assert first(offset, lambda: TRIALS[name](drawn + 2**-52))  # noqa: B023


@slow
def test_a_tiny_chance_never_comes_up():
    x = torch.empty(20_000_000, dtype=torch.bool, device="ocl")
    assert not any(x.bernoulli_(1e-12).cpu().any() for _ in range(10))


def normal(offset):
    return -math.sqrt(2 * exponential(word(offset))) * math.sin(2 * math.pi * tails(word(offset, 1))[0])


@pytest.mark.parametrize(
    ("draw", "exact"),
    [
        (lambda: full().exponential_(2), lambda offset: exponential(word(offset)) / 2),
        (lambda: full().cauchy_(), lambda offset: -1 / math.tan(math.pi * tails(word(offset))[0])),
        (lambda: full().normal_(), normal),
        pytest.param(lambda: full(count=64)[::2].normal_(), normal, marks=slow),
        pytest.param(lambda: torch.normal(full(), full(1)), normal, marks=slow),
        pytest.param(lambda: full().log_normal_(0, 1), lambda offset: math.exp(normal(offset)), marks=slow),
        pytest.param(lambda: -torch.rrelu(full(-1), 0, 1, True), lambda offset: tails(word(offset))[0], marks=slow),
    ],
)
def test_continuous_tails(draw, exact):
    for offset in LOW, HIGH, *range(40):
        assert first(offset, draw) == pytest.approx(exact(offset), rel=3e-6, abs=0)


@slow
def test_float64_tails():
    for offset in LOW, HIGH:
        exact = -math.log1p(-(word(offset) >> 11) / 2**53)
        assert first(offset, lambda: full(dtype=torch.float64).exponential_()) == pytest.approx(exact, rel=1e-14, abs=0)
        count = first(offset, lambda: full(dtype=torch.float64).geometric_(1e-9))
        assert count == math.floor(exact / -math.log1p(-1e-9)) + 1


@slow
def test_the_geometric_tail():
    assert first(HIGH, lambda: full().geometric_(0.5)) == math.floor(exponential(word(HIGH)) / math.log(2)) + 1


def test_a_rare_success_can_come_at_any_trial():
    for chance in 1e-4, 1e-9, 1e-15:
        counts = full(count=40_000, dtype=torch.int64).geometric_(chance).cpu()
        assert stats.kstest(counts, stats.geom(chance).cdf).pvalue > 1e-3
        assert stats.chisquare((counts % 64).bincount(minlength=64)).pvalue > 1e-3


def stream_tails(offset):
    return tails(philox(offset)[0] << 32 | philox(offset, 2**64 - 1)[0])


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda mean: torch.poisson(full(mean)), stats.poisson),
        (lambda mean: torch.binomial(full(50), full(mean / 50)), lambda mean: stats.binom(50, mean / 50)),
    ],
)
def test_the_tails_of_small_counts(draw, law):
    above = stream_tails(HIGH)[1]
    for mean in 0, above * 0.9, above * 1.1, 1e-3, 0.5, 3, 9.9:
        for offset in LOW, HIGH, *range(30):
            exact = sum(law(mean).sf(range(60)) > stream_tails(offset)[1])
            assert first(offset, lambda: draw(mean)) == exact  # noqa: B023


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda count: torch.poisson(full(2**23, count)), 2**23, 2**23),
        (lambda count: torch.poisson(full(2**44, count)), 2**44, 2**44),
        (lambda count: torch.binomial(full(2**45, count), full(0.5, count)), 2**44, 2**43),
        (lambda count: torch._standard_gamma(full(2**44, count)), 2**44, 2**44),
    ],
)
def test_huge_parameters_give_a_rounded_normal(draw, mean, variance):
    values, counts = draw(100_000).cpu().unique(return_counts=True)
    halfway = (values.double() + values.nextafter(2 * values).double()) / 2
    assert abs(counts.cumsum(0).numpy() / 100_000 - stats.norm(mean, variance**0.5).cdf(halfway)).max() < 0.006


def test_a_small_gamma_shape_has_all_its_digits():
    above = stream_tails(HIGH)[1]
    boost = first(HIGH, lambda: torch._standard_gamma(full(above))) / first(
        HIGH + 1, lambda: torch._standard_gamma(full(1))
    )
    assert boost == pytest.approx(1 / math.e, rel=1e-5)


def test_multinomial_tells_tiny_weights_apart():
    def draw(offset, *weights):
        return first(offset, lambda: torch.tensor(weights, dtype=torch.float32).to("ocl").multinomial(1))

    (below, _), (_, above) = (tails(philox(offset)[0] << 32 | philox(offset)[1]) for offset in (LOW, HIGH))
    assert [draw(LOW, weight, 1, 0) for weight in (0, 1e-12, below * 0.9, below * 1.1)] == [1, 1, 1, 0]
    assert [draw(HIGH, 1, weight, 0) for weight in (0, 1e-12, above * 0.9, above * 1.1)] == [0, 0, 0, 1]
    assert [draw(offset, 3e38, 3e38, 0) for offset in (LOW, HIGH)] == [0, 1]


@slow
def test_multinomial_reaches_each_of_very_many_categories():
    drawn = full(1, 3 << 22).multinomial(90_000, replacement=True).cpu()
    assert stats.chisquare((drawn % 3).bincount()).pvalue > 1e-3


@slow
@pytest.mark.parametrize("weight", [1e-35, 1, 1e35])
def test_multinomial_without_replacement_orders_by_the_clocks(weight):
    clocks = torch.tensor([exponential(a << 32 | b) for a, b, *_ in (philox(0, n) for n in range(20_000))], dtype=float)
    start_at(0)
    in_order = clocks[full(weight, 20_000).multinomial(20_000).cpu()]
    assert (in_order[1:] > in_order[:-1] * (1 - 5e-7)).all()


@slow
@pytest.mark.parametrize("samples", [1, 2])
def test_multinomial_names_what_is_wrong_with_the_weights(samples):
    for weights, message in ((math.nan,) * 2, "nan"), ((1, math.inf), "inf"), ((-1, 1), "< 0"), ((0, 0), "sum of"):
        with pytest.raises(RuntimeError, match=message):
            torch.tensor(weights, dtype=torch.float32).to("ocl").multinomial(samples).cpu()
