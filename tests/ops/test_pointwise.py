"""The table of pointwise ops: each formula's values, and the dtypes and errors around them."""

import math
import operator

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, -3.0, 1e-20, 30.0, -30.0, 200.0, math.inf, -math.inf, math.nan]


def floats(dtype=torch.float32):
    return torch.cat([torch.tensor(SPECIAL), torch.randn(70) * 3]).to(dtype)


def cases(quick, slow=""):
    return [*quick.split(), *(pytest.param(name, marks=pytest.mark.slow) for name in slow.split())]


@pytest.mark.parametrize(
    "name",
    cases(
        "exp tanh erf round isinf",
        "log sigmoid rsqrt abs sign "
        "sin cos tan asin acos atan sinh cosh asinh acosh atanh exp2 expm1 log2 log10 log1p sqrt erfc reciprocal "
        "deg2rad rad2deg angle neg ceil floor trunc frac nan_to_num logit isnan isposinf isneginf signbit logical_not",
    ),
)
def test_unary(name):
    assert_matches_cpu(getattr(torch, name), floats())


@pytest.mark.parametrize(
    "name",
    cases(
        "add pow remainder floor_divide maximum lt",
        "div sub rsub mul fmod atan2 hypot copysign logaddexp logaddexp2 xlogy minimum fmax fmin heaviside "
        "eq ne le gt ge logical_and logical_or logical_xor",
    ),
)
def test_binary(name):
    values = torch.tensor([*SPECIAL[:8], *SPECIAL[9:], 0.7, -7.3])
    assert_matches_cpu(getattr(torch, name), values[:, None], values)


@pytest.mark.parametrize(
    "name",
    cases(
        "relu gelu",
        "silu hardswish "
        "relu6 elu selu celu leaky_relu mish softplus hardsigmoid hardshrink softshrink logsigmoid tanh sigmoid glu",
    ),
)
def test_activation_and_gradient(name):
    assert_matches_cpu(getattr(F, name), (torch.randn(5, 30) * 3).requires_grad_())


def test_approximate_gelu_and_gradient():
    assert_matches_cpu(F.gelu, (torch.randn(5, 30) * 3).requires_grad_(), approximate="tanh")


def test_a_huge_angle_leaves_its_neighbours_exact():
    assert_matches_cpu(torch.sin, torch.tensor([1e-20, 1e-4, 0.3, -7.0, 5e6, 1e7, 1e30, math.inf]))


def test_nan_passes_through_relu_and_clamp():
    assert_matches_cpu(lambda x: (x.relu(), x.clamp(-1, 1), x.clamp(math.nan, 1)), floats())


def test_powers_of_a_number():
    assert_matches_cpu(lambda x: [x**exponent for exponent in (2, 3.0, 0.5, 1.7, 0)], floats())


@pytest.mark.parametrize("function", [operator.mul, operator.floordiv, operator.mod, operator.eq])
def test_64_bit_integers_are_exact(function):
    values = torch.tensor([2**62 + 1, 2**62, -(2**53) - 1, 2**53 + 1, 7, -7, 3, -1])
    assert_matches_cpu(function, values[:, None], values)


def test_rounding_leaves_integers_alone():
    assert_matches_cpu(lambda x: (x.floor(), x.round(), x**1), torch.tensor([2**62 + 1, -3]))


def test_the_lowest_integer_over_minus_one_does_not_trap():
    lowest = torch.tensor([-(2**63)] * 2, device="ocl")
    assert (lowest % -1).tolist() == [0, 0]


def test_shifts_beyond_the_width():
    values = torch.tensor([-128, -1, 0, 1, 7, 8, 33, 127], dtype=torch.int8)
    assert_matches_cpu(lambda a, b: (a << b, a >> b), values[:, None], values)


def test_integer_division_by_zero_raises_and_the_device_stays_usable():
    values = torch.tensor([4, 0], device="ocl")
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        (values % values).cpu()
    assert (values % 3).tolist() == [1, 0]


def test_a_number_is_rounded_before_a_comparison_or_sum_but_not_before_a_product():
    assert_matches_cpu(lambda x: (x == 0.1, x - 0.1, x * 1e5), torch.tensor([0.1, 0.2], dtype=torch.float16))


def test_bool_arithmetic_and_promotion():
    a, b = torch.tensor([True, True, False]), torch.tensor([True, False, False])
    assert_matches_cpu(lambda a, b: (a + b, a + 2, a * 2.5, ~a), a, b)


def test_choices():
    def choose(x, mask):
        return torch.where(mask, x, 2.0), x.masked_fill(mask, -math.inf), x.clone().masked_fill_(mask, 3)

    assert_matches_cpu(choose, torch.randn(4, 9), torch.randn(9) > 0)


def test_a_number_is_not_baked_into_the_plan():
    assert_matches_cpu(lambda x: [x.add(step, alpha=step) for step in (1.5, 2.5, 3.5)], floats())


def test_in_place_and_out():
    def update(x, wide):
        return x.add_(x), torch.add(x, x, out=wide), torch.add(x, x, out=x.new_empty(0))

    assert_matches_cpu(update, torch.randn(10), torch.empty(10, dtype=torch.float16))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x[:2],
        lambda x: x.long().add_(x),
        lambda x: x.bool() - x.bool(),
        lambda x: x.long().add(1, alpha=0.5),
        lambda x: x & x,
        lambda x: x.long() ** -1,
        lambda x: x.clamp(),
        lambda x: x.half().masked_fill(x.bool(), 1e9),
        lambda x: x.div(x, rounding_mode="up"),
        lambda x: x[1:].add_(x[:-1]),
        lambda x: x[:1].expand(3).add_(1),
    ],
)
def test_errors_are_the_cpus(function):
    with pytest.raises(RuntimeError) as expected:
        function(torch.ones(3))
    with pytest.raises(RuntimeError) as actual:
        function(torch.ones(3).to("ocl"))
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("function", [torch.tanh, F.mish])
def test_a_saturated_tanh_has_no_slope(function):
    x = torch.tensor([-1e4, -200.0, 25.0, 300.0, 1e4, 1e30], requires_grad=True)
    assert_matches_cpu(function, x, rtol=0, atol=0)
