"""Comparisons, logic, bit operations and choices."""

import torch

from torch_ocl.kernels.promotion import elementwise_output
from torch_ocl.ops.pointwise.formula import Formula, Takes, pointwise, pointwise_planner
from torch_ocl.plan import Builder, Scalar, View, require
from torch_ocl.plan.layout import broadcast_sizes

_COMPLEX_COMPARISONS = {"eq": "a.x == b.x && a.y == b.y", "ne": "a.x != b.x || a.y != b.y"}
for _name, _operator in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _ops, _code = f"{_name}.Tensor {_name}.Scalar", _COMPLEX_COMPARISONS.get(_name, "")
    pointwise(_ops, "a, b", f"a {_operator} b", Takes.ALL, complex=_code, is_predicate=True, rounds="a, b")

_BIT_OPERATORS = {"and": "&", "or": "|", "xor": "^"}
for _name, _operator in _BIT_OPERATORS.items():  # a CPU would branch on && and ||
    _code, _complex = f"(a != 0) {_operator} (b != 0)", f"(!is_zero(a)) {_operator} (!is_zero(b))"
    pointwise(f"logical_{_name}", "a, b", _code, Takes.ALL, complex=_complex, is_predicate=True)
pointwise("logical_not", "a", "a == 0", Takes.ALL, complex="is_zero(a)", is_predicate=True, casts_output=True)

pointwise("isnan", "a", "a != a", Takes.ALL, complex="has_nan(a)", is_predicate=True)
pointwise("isinf", "a", "isinf(a)", Takes.ALL, integer="0", complex="isinf(a.x) || isinf(a.y)", is_predicate=True)
pointwise("isposinf", "a", "a == INFINITY", Takes.ALL, integer="0", is_predicate=True)
pointwise("isneginf", "a", "a == -INFINITY", Takes.ALL, integer="0", is_predicate=True)
pointwise("signbit", "a", "copysign((T)1, a) < 0", Takes.ALL, integer="a < 0", is_predicate=True)

for _name, _operator in _BIT_OPERATORS.items():
    _ops = f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar bitwise_{_name}.Scalar_Tensor"
    pointwise(_ops, "a, b", f"a {_operator} b", Takes.BITS)
pointwise("bitwise_not", "a", "~a", Takes.BITS, boolean="!a")

_SHIFTS = {"left": "IS_WHOLE_SHIFT(b) ? 0 : a << b", "right": "IS_WHOLE_SHIFT(b) ? -(a < 0) : a >> b"}
for _name, _code in _SHIFTS.items():
    _ops = " ".join(f"bitwise_{_name}_shift.{form}" for form in ("Tensor", "Tensor_Scalar", "Scalar_Tensor"))
    pointwise(f"{_ops} __{_name[0]}shift__.Tensor __{_name[0]}shift__.Scalar", "a, b", _code, Takes.INTEGERS)

_MAXIMUM = pointwise("maximum clamp_min.Tensor", "a, b", "maximum(a, b)", Takes.ALL)
_MINIMUM = pointwise("minimum clamp_max.Tensor", "a, b", "minimum(a, b)", Takes.ALL)
pointwise("fmax", "a, b", "a > b || b != b ? a : b", Takes.ALL)
pointwise("fmin", "a, b", "a < b || b != b ? a : b", Takes.ALL)
pointwise("heaviside", "a, b", "a == 0 ? b : a > 0 ? (T)1 : (T)0", Takes.ALL, same_dtype=True)

_CLAMP = Formula("a, low, high", "minimum(maximum(a, low), high)", Takes.NUMBERS)
_WHERE = Formula("*mask, a, b", "mask != 0 ? a : b", Takes.ALL, complex="mask.x != 0 ? a : b")


@pointwise_planner("clamp.Tensor")
def clamp_between(p: Builder, self: View, low: View | Scalar | None, high: View | Scalar | None) -> View:
    require(low or high, "clamp needs a bound")
    if low and high:
        return _CLAMP(p, self, low, high)
    return _MAXIMUM(p, self, low) if low else _MINIMUM(p, self, high)


@pointwise_planner("clamp clamp_min", casts_output=False)
def clamp(p: Builder, self: View, low: Scalar | None, high: Scalar | None = None) -> View:
    out = clamp_between(p, self, low, high)
    require(out.dtype != torch.bool, "bool cannot be clamped")
    for bound in filter(None, (low, high)):
        p.check_fits(bound, out.dtype)
    return out


@pointwise_planner("clamp_max", casts_output=False)
def clamp_max(p: Builder, self: View, high: Scalar) -> View:
    return clamp(p, self, None, high)


@pointwise_planner("hardtanh", casts_output=False)
def hardtanh(p: Builder, self: View, low: Scalar, high: Scalar) -> View:
    require(self.dtype != torch.bool, "bool cannot be clamped")
    if not self.dtype.is_signed:
        require(min(low.value, high.value) > -1, "an unsigned dtype has no negative bound")
    return _CLAMP.write(p, elementwise_output(p, self.dtype, self), self.dtype, self, low, high)


@pointwise_planner("where.self", casts_output=False)
def where(p: Builder, condition: View | Scalar, self: View | Scalar, other: View | Scalar) -> View:
    require(condition.dtype == torch.bool, "the condition must be bool")
    return _WHERE(p, condition, self, other)


@pointwise_planner("masked_fill.Scalar masked_fill.Tensor", casts_output=False)
def masked_fill(p: Builder, self: View, mask: View | Scalar, value: View | Scalar) -> View:
    require(mask.dtype == torch.bool, "the mask must be bool")
    require(value.ndim == 0, "the value must have no dimensions")
    p.check_dtype(self.dtype.to_real())
    if isinstance(value, Scalar):
        p.check_fits(value, self.dtype)
    sizes = broadcast_sizes(self.sizes, mask.sizes)
    out = p.destination(sizes, self.dtype) or p.empty(sizes, self.dtype)
    return _WHERE.write(p, out, self.dtype, mask, value, self)
