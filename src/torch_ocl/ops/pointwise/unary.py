"""Elementary functions of one operand."""

import torch

from torch_ocl.kernels import float64
from torch_ocl.kernels.promotion import elementwise_output
from torch_ocl.ops.pointwise.formula import Formula, Takes, pointwise, pointwise_planner
from torch_ocl.plan import Builder, Scalar, View

for _name in (
    *("asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt"),
):
    pointwise(_name, "a", f"{_name}(a)", complex=f"complex_{_name}(a)")
pointwise("erfc", "a", "erfc(a)")
pointwise("sin", "a", "sine(a)", complex="complex_sin(a)")
pointwise("cos", "a", "cosine(a)", complex="complex_cos(a)")
pointwise("tan", "a", "tangent(a)", complex="complex_tan(a)")
# PoCL's tanh stops one step short of 1. That leaves a slope of 1e-7, which a written-out GELU multiplies by x cubed.
pointwise(
    "tanh",
    "a",
    "fabs(a) > (T)(sizeof(REAL(1.0)) == 8 ? 19.07f : 9.02f) ? copysign((T)1, a) : tanh(a)",
    complex="complex_tanh(a)",
)
pointwise("erf", "a", "error_function(a)")
pointwise("rsqrt", "a", "1 / sqrt(a)", complex="divide(ONE, complex_sqrt(a))")
pointwise("deg2rad", "a", "a * REAL(0.017453292519943295769)")
pointwise("rad2deg", "a", "a * REAL(57.295779513082320877)")
pointwise(
    "sinc",
    "a",
    "a == 0 ? (T)1 : sine(PI * a) / (PI * a)",
    complex="is_zero(a) ? ONE : divide(complex_sin(PI * a), PI * a)",
)
pointwise("special_entr", "a", "a == 0 ? (T)0 : a < 0 ? (T)(-INFINITY) : -a * log(a)")

pointwise("neg", "a", "-a", Takes.NUMBERS, complex="-a")
_SIGN = pointwise("sign", "a", "a > 0 ? (T)1 : a < 0 ? (T)(-1) : (T)0", Takes.ALL)
pointwise("sgn", "a", _SIGN.code, Takes.ALL, complex="complex_sgn(a)")
pointwise("ceil", "a", "ceil(a)", Takes.NUMBERS, integer="a")
pointwise("floor", "a", "floor(a)", Takes.NUMBERS, integer="a")
pointwise("trunc", "a", "trunc(a)", Takes.NUMBERS, integer="a")
pointwise("frac", "a", "a - trunc(a)", Takes.FLOATS)
_ROUND = pointwise("round", "a", "rint(a)", Takes.NUMBERS, integer="a")

_ROUND_FINER = Formula("a, *scale", "rint(a * scale) / scale", Takes.FLOATS)
_ROUND_COARSER = Formula("a, *scale", "rint(a / scale) * scale", Takes.FLOATS)
_NAN_TO_NUM = Formula(
    "a, *for_nan, *highest, *lowest",
    "a != a ? for_nan : a == INFINITY ? highest : a == -INFINITY ? lowest : a",
    Takes.ALL,
    integer="a",
    complex="a != a ? for_nan.xx : a == (C)INFINITY ? highest.xx : a == (C)(-INFINITY) ? lowest.xx : a",
)
_LOGIT = Formula("a", "log(a / (1 - a))")
_CLAMPED_LOGIT = Formula("a, *eps", "const T b = a < eps ? eps : a > 1 - eps ? 1 - eps : a; out = log(b / (1 - b));")
_LOGIT_BACKWARD = Formula("grad, a", "a < 0 || a > 1 ? (T)NAN : grad / (a * (1 - a))", Takes.FLOATS)
_CLAMPED_LOGIT_BACKWARD = Formula("grad, a, *eps", "a < eps || a > 1 - eps ? (T)0 : grad / (a * (1 - a))", Takes.FLOATS)
_RECIPROCAL = Formula("a", "1 / a", complex="divide(ONE, a)")


@pointwise_planner("reciprocal")
def reciprocal(p: Builder, self: View | Scalar) -> View:
    if self.dtype == torch.float64 and not p.device.fp64 and isinstance(self, View):
        return float64.reciprocal(p, elementwise_output(p, self.dtype, self), self)
    return _RECIPROCAL(p, self)


@pointwise_planner("round.decimals", casts_output=False)
def round_decimals(p: Builder, self: View, *, decimals: int) -> View:
    if decimals == 0:
        return _ROUND(p, self)
    scale = 10.0 ** abs(decimals) if abs(decimals) <= 308 else torch.inf
    return (_ROUND_FINER if decimals > 0 else _ROUND_COARSER)(p, self, scale)


@pointwise_planner("nan_to_num", casts_output=False)
def nan_to_num(p: Builder, self: View, nan: Scalar | None, posinf: Scalar | None, neginf: Scalar | None) -> View:
    if not self.dtype.to_real().is_floating_point:
        return _NAN_TO_NUM(p, self, 0, 0, 0)
    limits = torch.finfo(self.dtype)
    return _NAN_TO_NUM(p, self, nan or 0.0, posinf or limits.max, neginf or limits.min)


@pointwise_planner("logit")
def logit(p: Builder, self: View, eps: Scalar | None) -> View:
    return _CLAMPED_LOGIT(p, self, eps) if eps and eps.value >= 0 else _LOGIT(p, self)


@pointwise_planner("logit_backward")
def logit_backward(p: Builder, grad: View, self: View, eps: Scalar | None) -> View:
    return _CLAMPED_LOGIT_BACKWARD(p, grad, self, eps) if eps and eps.value >= 0 else _LOGIT_BACKWARD(p, grad, self)
