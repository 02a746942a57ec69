"""Arithmetic of two or more operands."""

from typing import Any

import torch

from torch_ocl.kernels.promotion import result_type
from torch_ocl.ops.pointwise.formula import Formula, Takes, pointwise, pointwise_planner
from torch_ocl.plan import Builder, Scalar, View, require


def _check_alpha(dtype: torch.dtype, a: Any, b: Any, alpha: Scalar | int) -> None:
    if isinstance(alpha, int):
        return
    require(alpha.dtype != torch.bool or dtype == torch.bool, "a bool alpha needs a bool result")
    if not dtype.is_complex:
        require(not alpha.dtype.is_complex, "a complex alpha needs a complex result")
        require(dtype.is_floating_point or not alpha.dtype.is_floating_point, "integers need an integer alpha")


def _check_subtraction(dtype: torch.dtype, a: View | Scalar, b: View | Scalar, alpha: Scalar | int) -> None:
    require(torch.bool not in (a.dtype, b.dtype), "bool cannot be subtracted")
    _check_alpha(dtype, a, b, alpha)


def _check_addcdiv(dtype: torch.dtype, a: Any, b: View, c: View, value: Any) -> None:
    require(any(x.dtype.is_floating_point or x.dtype.is_complex for x in (b, c)), "addcdiv does not divide integers")


pointwise(
    "add.Tensor add.Scalar",
    "a, b, *alpha",
    "a + alpha * b",
    Takes.ALL,
    complex="a + multiply(alpha, b)",
    rounds="a, b",
    check=_check_alpha,
)
for _ops, _signature in {"sub.Tensor sub.Scalar": "a, b, *alpha", "rsub.Tensor rsub.Scalar": "b, a, *alpha"}.items():
    pointwise(
        _ops,
        _signature,
        "a - alpha * b",
        Takes.NUMBERS,
        complex="a - multiply(alpha, b)",
        rounds="a, b",
        check=_check_subtraction,
    )
pointwise("_add_relu.Tensor _add_relu.Scalar", "a, b, *alpha", "maximum(a + alpha * b, 0)", Takes.NUMBERS)
pointwise(
    "addcmul", "a, b, c, *value", "a + value * b * c", Takes.NUMBERS, complex="a + multiply(multiply(value, b), c)"
)
pointwise(
    "addcdiv",
    "a, b, c, *value",
    "a + value * b / c",
    Takes.FLOATS,
    complex="a + divide(multiply(value, b), c)",
    check=_check_addcdiv,
)
pointwise(
    "lerp.Scalar",
    "a, b, *weight",
    "lerp(a, b, weight)",
    Takes.FLOATS,
    complex="complex_lerp(a, b, weight)",
    same_dtype=True,
    casts_output=True,
)

pointwise("mul.Tensor mul.Scalar", "a, b", "a * b", Takes.ALL, complex="multiply(a, b)")
_DIVISIONS = {
    None: pointwise("div.Tensor div.Scalar", "a, b", "a / b", complex="divide(a, b)"),
    "floor": pointwise("floor_divide floor_divide.Scalar", "a, b", "floor_divide(a, b)", Takes.NUMBERS, divides=True),
    "trunc": Formula("a, b", "trunc(a / b)", Takes.NUMBERS, integer="quotient(a, b)", divides=True),
}
pointwise(
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor",
    "a, b",
    "modulo(a, b)",
    Takes.NUMBERS,
    divides=True,
    rounds="a, b",
)
pointwise(
    "fmod.Tensor fmod.Scalar",
    "a, b",
    "fmod(a, b)",
    Takes.NUMBERS,
    integer="truncated_rest(a, b)",
    divides=True,
    rounds="a, b",
)
pointwise("gcd", "a, b", "common_divisor(a, b)", Takes.INTEGERS)
pointwise("lcm", "a, b", "abs(quotient(a, common_divisor(a, b)) * b)", Takes.INTEGERS)

pointwise("atan2", "a, b", "atan2(a, b)")
pointwise("hypot", "a, b", "hypot(a, b)", Takes.FLOATS)
pointwise("copysign.Tensor copysign.Scalar", "a, b", "copysign(a, b)")
pointwise(
    "logaddexp",
    "a, b",
    "isinf(a) && a == b ? a : maximum(a, b) + log1p(exp(-fabs(a - b)))",
    Takes.FLOATS,
    complex="complex_logaddexp(a, b)",
)
pointwise(
    "logaddexp2", "a, b", "isinf(a) && a == b ? a : maximum(a, b) + LOG2_E * log1p(exp2(-fabs(a - b)))", Takes.FLOATS
)
pointwise("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", "a, b", "a == 0 && b == b ? (T)0 : a * log(b)")
pointwise(
    "special_xlog1py special_xlog1py.self_scalar special_xlog1py.other_scalar",
    "a, b",
    "a == 0 && b == b ? (T)0 : a * log1p(b)",
)

_POWER = pointwise(
    "pow.Tensor_Tensor pow.Scalar",
    "a, b",
    "pow(a, b)",
    Takes.NUMBERS,
    integer="integer_power(a, b)",
    complex="complex_pow(a, b)",
    rounds="a, b",
)
_COMMON_POWERS = {  # the real and the complex code
    2: ("a * a", "multiply(a, a)"),
    3: ("a * a * a", "multiply(multiply(a, a), a)"),
    1: ("a", "a"),
    0.5: ("sqrt(a)", "complex_sqrt(a)"),
    -0.5: ("1 / sqrt(a)", "divide(ONE, complex_sqrt(a))"),
    -1: ("1 / a", "divide(ONE, a)"),
    -2: ("1 / (a * a)", "divide(ONE, multiply(a, a))"),
}
_LERP = Formula("a, b, weight", "lerp(a, b, weight)", Takes.FLOATS, complex="complex_lerp(a, b, weight)")


@pointwise_planner("div.Tensor_mode div.Scalar_mode")
def divide(p: Builder, self: View | Scalar, other: View | Scalar, *, rounding_mode: str | None) -> View:
    require(rounding_mode in _DIVISIONS, "the rounding mode is unknown")
    return _DIVISIONS[rounding_mode](p, self, other)


@pointwise_planner("pow.Tensor_Scalar")
def power(p: Builder, self: View, exponent: Scalar) -> View:
    dtype = result_type(self, exponent)
    if not dtype.is_floating_point and not dtype.is_complex:
        require(exponent.value >= 0, "an integer has no negative power")
    if dtype == torch.bool:
        return Formula("a, b", "a || !b", Takes.BOOL)(p, self, exponent)
    for constant, (code, complex_code) in _COMMON_POWERS.items():
        if exponent.equals(constant):
            return Formula("a, b", code, Takes.NUMBERS, complex=complex_code)(p, self, exponent)
    return _POWER(p, self, exponent)


@pointwise_planner("lerp.Tensor")
def lerp(p: Builder, self: View, end: View, weight: View | Scalar) -> View:
    require(self.dtype == end.dtype and (weight.ndim == 0 or weight.dtype == self.dtype), "the dtypes differ")
    return _LERP(p, self, end, weight)
