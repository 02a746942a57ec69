"""Discrete distributions."""

import math

import torch

from torch_ocl.ops.random.sampling import sample, trial_threshold
from torch_ocl.plan import Builder, Failure, Number, Scalar, View, planner, require

_TRIAL = """
    const bool is_valid = chance >= 0 && chance <= 1;
    if (!is_valid) RAISE(bad_probability);
    out = is_valid && word >> 1 < (ulong)(chance * 0x1p63f);"""
_BAD_PROBABILITY = Failure("Expected p_in >= 0 && p_in <= 1 to be true, but got false.", is_index_error=False)

# A float counts the blocks of 2^shift trials that fail. The place within the next block is independent of that, and
# nearly uniform: its density falls by the factor exp(-rate), which is followed to the first order.
_GEOMETRIC_BY_BLOCKS = """
    const uint4 more = philox_words(philox, element, 2);
    const ulong even = upsample(more.x, more.y);
    const ulong place = even - (ulong)(rate * fraction(even) * fraction(~even) * 0x1p63f);
    out = ((long)(exponential(word) / rate) << shift | (long)(place >> (64 - shift))) + 1;"""
_BLOCK_RATE_BITS = 10  # a block's rate is about 2^-10
_LONGEST_SHIFT = 46  # so that the count fits in 63 bits


@planner("bernoulli_.float", "bernoulli_.Tensor")
def bernoulli_(p: Builder, self: View, chance: View | Scalar) -> View:
    if isinstance(chance, Scalar):
        require(0 <= chance.value <= 1, "a probability is out of range")
        return sample(
            p, "out = trial;", "trial", torch.float32, {"out": self}, {}, threshold=trial_threshold(chance.value)
        )
    require(chance.dtype.is_floating_point, "probabilities are floats")
    return sample(p, _TRIAL, "word", chance.dtype, {"out": self}, {"chance": chance}, bad_probability=_BAD_PROBABILITY)


@planner("bernoulli", casts_output=True)
def bernoulli(p: Builder, self: View) -> View:
    dtype = p.destinations[0].dtype if p.destinations else self.dtype
    return bernoulli_(p, p.empty(self.sizes, dtype), self)


@planner("random_.from")
def random_between(p: Builder, self: View, low: int, high: int | None) -> View:
    lowest, highest, digits = _integer_limits(self.dtype)
    last = min(highest, 1 << digits) if high is None else high - 1
    require(lowest <= low <= last <= highest, "the range is wrong")
    # Both ends move inwards to values that the dtype holds, or rounding could leave the range.
    low, last = -_round_down(-low, digits), _round_down(last, digits)
    require(low <= last, "the range is empty in this dtype")
    code = "out = (long)(low + (choices ? mul_hi(word, (ulong)choices) : word));"
    choices = Number(last - low + 1, torch.int64)  # 2^64 wraps to 0
    return sample(p, code, "word", torch.int64, {"out": self}, {}, low=Number(low, torch.int64), choices=choices)


@planner("random_", "random_.to")
def random_from_zero(p: Builder, self: View, high: int | None = None) -> View:
    return random_between(p, self, 0, high)


@planner("geometric_")
def geometric_(p: Builder, self: View, chance: Scalar) -> View:
    require(0 < chance.value < 1 and self.dtype != torch.bool, "the probability or the dtype is wrong")
    rate = -math.log1p(-chance.value)
    shift = math.floor(-math.log2(rate)) - _BLOCK_RATE_BITS
    if self.dtype != torch.float64 and 0 < shift <= _LONGEST_SHIFT:
        return sample(
            p, _GEOMETRIC_BY_BLOCKS, "word", torch.float32, {"out": self}, {"rate": rate * 2**shift}, shift=shift
        )
    compute = torch.float64 if self.dtype == torch.float64 else torch.float32
    return sample(p, "out = floor(exponential(word) / rate) + 1;", "word", compute, {"out": self}, {"rate": rate})


@planner("poisson")
def poisson(p: Builder, self: View, generator: None) -> View:
    require(self.dtype.is_floating_point, "it takes floats")
    code = "if (!(rate >= 0)) RAISE(negative); out = poisson_sample(&stream, rate);"
    negative = Failure("invalid Poisson rate, expected rate to be non-negative", is_index_error=False)
    outputs = {"out": p.empty(self.sizes, self.dtype)}
    return sample(p, code, "stream", self.dtype, outputs, {"rate": self}, negative=negative)


@planner("binomial")
def binomial(p: Builder, trials: View, chance: View, generator: None) -> View:
    require(trials.dtype.is_floating_point and trials.dtype == chance.dtype, "it takes floats of one dtype")
    code = "out = binomial_sample(&stream, trials, chance);"
    outputs = {"out": p.empty(trials.sizes, trials.dtype)}
    return sample(p, code, "stream", trials.dtype, outputs, {"trials": trials, "chance": chance})


def _integer_limits(dtype: torch.dtype) -> tuple[int, int, int]:
    """The lowest and highest integers that can be drawn, and the binary digits that they keep."""
    require(not dtype.is_complex, "it takes real dtypes")
    if dtype == torch.bool:
        return 0, 1, 64
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        return max(int(limits.min), -(2**63)), min(int(limits.max), 2**63 - 1), 1 - int(math.log2(limits.eps))
    return torch.iinfo(dtype).min, min(torch.iinfo(dtype).max, 2**63 - 1), 64


def _round_down(value: int, digits: int) -> int:
    dropped = max(value.bit_length() - digits, 0)
    return value >> dropped << dropped
