"""Activation functions and their gradients."""

from typing import Any

import torch

from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.promotion import empty_following
from torch_ocl.ops.pointwise.formula import MATH, Formula, Takes, pointwise, pointwise_planner
from torch_ocl.plan import Builder, Scalar, View, planner, require
from torch_ocl.plan.layout import wrap_dim


def _check_shrinkage(dtype: torch.dtype, a: Any, amount: Scalar) -> None:
    require(0 <= amount.value <= torch.finfo(dtype).max, "lambda is out of range")


pointwise("relu", "a", "a < 0 ? (T)0 : a", Takes.NUMBERS)
pointwise("threshold", "a, *limit, *value", "a <= limit ? value : a", Takes.NUMBERS, casts_output=True)
pointwise("hardtanh_backward", "grad, a, *low, *high", "a <= low || a >= high ? (T)0 : grad", Takes.FLOATS)
pointwise("leaky_relu", "a, *slope", "a > 0 ? a : a * slope", Takes.FLOATS)
pointwise("_prelu_kernel", "a, slope", "a > 0 ? a : a * slope", Takes.FLOATS, same_dtype=True)
pointwise(
    "elu",
    "a, *alpha, *scale, *input_scale",
    "a > 0 ? a * scale : expm1(a * input_scale) * (alpha * scale)",
    Takes.FLOATS,
)

pointwise("sigmoid", "a", "sigmoid(a)", complex="complex_sigmoid(a)")
pointwise(
    "sigmoid_backward",
    "grad, y",
    "grad * (1 - y) * y",
    Takes.FLOATS,
    complex="multiply(grad, conjugate(multiply(ONE - y, y)))",
)
pointwise(
    "tanh_backward",
    "grad, y",
    "grad * (1 - y * y)",
    Takes.FLOATS,
    complex="multiply(grad, conjugate(ONE - multiply(y, y)))",
)
pointwise("silu", "a", "a / (1 + exp(-a))", Takes.FLOATS, complex="multiply(a, complex_sigmoid(a))")
pointwise("silu_backward", "grad, a", "const T s = sigmoid(a); out = grad * s * (1 + a * (1 - s));", Takes.FLOATS)
pointwise("mish", "a", "a > 20 ? a : a * tanh(softplus(a))", Takes.FLOATS)
pointwise(
    "mish_backward",
    "grad, a",
    "const T t = a > 20 ? (T)1 : tanh(softplus(a)); out = grad * (t + a * sigmoid(a) * (1 - t * t));",
    Takes.FLOATS,
)
pointwise("softplus", "a, *beta, *limit", "a * beta > limit ? a : softplus(a * beta) / beta", Takes.FLOATS)
pointwise(
    "softplus_backward", "grad, a, *beta, *limit", "a * beta > limit ? grad : grad * sigmoid(a * beta)", Takes.FLOATS
)

pointwise("hardsigmoid", "a", "minimum(maximum(a + 3, 0), 6) / 6", Takes.FLOATS)
pointwise("hardsigmoid_backward", "grad, a", "a > -3 && a < 3 ? grad * REAL(0.16666666666666667) : (T)0", Takes.FLOATS)
pointwise("hardswish", "a", "a * minimum(maximum(a + 3, 0), 6) / 6", Takes.FLOATS)
pointwise("hardswish_backward", "grad, a", "a <= -3 ? (T)0 : a < 3 ? grad * (a / 3 + REAL(0.5)) : grad", Takes.FLOATS)
pointwise("hardshrink", "a, *amount", "fabs(a) <= amount ? (T)0 : a", Takes.FLOATS, rounds="amount")
pointwise(
    "softshrink",
    "a, *amount",
    "fabs(a) <= amount ? a * 0 : a - copysign(amount, a)",
    Takes.FLOATS,
    check=_check_shrinkage,
)
pointwise(
    "hardshrink_backward softshrink_backward",
    "grad, a, *amount",
    "fabs(a) <= amount ? (T)0 : grad",
    Takes.FLOATS,
    rounds="amount",
)

_GELU = {
    "none": Formula("a", "a * normal_cdf(a)", Takes.FLOATS),
    "tanh": Formula("a", "a * sigmoid(gelu_argument(a))", Takes.FLOATS),
}
_GELU_BACKWARD = {
    "none": Formula("grad, a", "grad * (normal_cdf(a) + a * INVERSE_SQRT_2PI * exp(REAL(-0.5) * a * a))", Takes.FLOATS),
    "tanh": Formula(
        "grad, a",
        "const T s = sigmoid(gelu_argument(a)); out = grad * s * (1 + a * (1 - s) * gelu_argument_slope(a));",
        Takes.FLOATS,
    ),
}
# These name the input first, since the result follows its layout.
_THRESHOLD_BACKWARD = Formula("a, grad, *limit", "a <= limit ? (T)0 : grad", Takes.NUMBERS)
_LEAKY_RELU_BACKWARD = Formula("a, grad, *slope", "a > 0 ? grad : grad * slope", Takes.FLOATS)
_LOG_SIGMOID_BACKWARD = Formula("a, grad", "grad * sigmoid(-a)", Takes.FLOATS)
_ELU_BACKWARD = {
    is_result: Formula("grad, a, *alpha, *scale, *input_scale", f"grad * (a <= 0 ? {slope} : scale)", Takes.FLOATS)
    for is_result, slope in (
        (False, "input_scale * alpha * scale * exp(a * input_scale)"),
        (True, "input_scale * (a + alpha * scale)"),
    )
}
_GLU = Formula("a, gate", "a * sigmoid(gate)", Takes.FLOATS)


@pointwise_planner("gelu", casts_output=False)
def gelu(p: Builder, self: View, *, approximate: str) -> View:
    require(approximate in _GELU, "the approximation is unknown")
    return _GELU[approximate](p, self)


@pointwise_planner("gelu_backward")
def gelu_backward(p: Builder, grad: View, self: View, *, approximate: str) -> View:
    require(approximate in _GELU, "the approximation is unknown")
    return _GELU_BACKWARD[approximate](p, grad, self)


@pointwise_planner("threshold_backward")
def threshold_backward(p: Builder, grad: View, self: View, limit: Scalar) -> View:
    return _THRESHOLD_BACKWARD(p, self, grad, limit)


@pointwise_planner("leaky_relu_backward")
def leaky_relu_backward(p: Builder, grad: View, self: View, slope: Scalar, is_result: bool) -> View:
    require(not is_result or slope.value >= 0, "a negative slope needs the input")
    return _LEAKY_RELU_BACKWARD(p, self, grad, slope)


@pointwise_planner("elu_backward")
def elu_backward(
    p: Builder, grad: View, alpha: Scalar, scale: Scalar, input_scale: Scalar, is_result: bool, self: View
) -> View:
    require(not is_result or alpha.value >= 0, "a negative alpha needs the input")
    return _ELU_BACKWARD[is_result](p, grad, self, alpha, scale, input_scale)


@planner("log_sigmoid_forward")
def log_sigmoid_forward(p: Builder, self: View) -> tuple[View, View]:
    """The buffer is the one that the CPU's backward reads, in case that op is sent there."""
    require(self.dtype.is_floating_point, "it takes floats")
    dtype = self.dtype
    outputs = {"out": p.empty(self.sizes, dtype), "buffer": p.empty(self.sizes, dtype)}
    code = "buffer = exp(-fabs(a)); out = minimum(a, 0) - log1p(buffer);"
    map_elements(p, code, dtype, outputs, {"a": self}, includes=(MATH,), vectors=True)
    return outputs["out"], outputs["buffer"]


@planner("log_sigmoid_backward")
def log_sigmoid_backward(p: Builder, grad: View, self: View, buffer: View) -> View:
    return _LOG_SIGMOID_BACKWARD(p, self, grad)


@planner("_prelu_kernel_backward")
def prelu_backward(p: Builder, grad: View, self: View, weight: View) -> tuple[View, View]:
    require(self.dtype.is_floating_point and grad.dtype == self.dtype == weight.dtype, "the dtypes differ")
    outputs = {name: empty_following(p, self.dtype, self, weight, grad) for name in ("grad_a", "grad_slope")}
    code = "grad_a = a > 0 ? grad : slope * grad; grad_slope = a > 0 ? (T)0 : a * grad;"
    map_elements(p, code, self.dtype, outputs, {"grad": grad, "a": self, "slope": weight}, vectors=True)
    return outputs["grad_a"], outputs["grad_slope"]


@planner("glu")
def glu(p: Builder, self: View, dim: int) -> View:
    return _GLU(p, *_halves(self, dim))


@planner("glu_backward")
def glu_backward(p: Builder, grad: View, self: View, dim: int) -> View:
    a, gate = _halves(self, dim)
    out = p.empty(self.sizes, _GLU.dtype(a, grad))
    outputs = dict(zip(("grad_a", "grad_gate"), _halves(out, dim), strict=True))
    code = "const T s = sigmoid(gate); grad_a = grad * s; grad_gate = grad_a * a * (1 - s);"
    map_elements(p, code, out.dtype, outputs, {"grad": grad, "a": a, "gate": gate}, includes=(MATH,), vectors=True)
    return out


def _halves(tensor: View, dim: int) -> tuple[View, View]:
    require(tensor.ndim > 0, "glu needs a dimension")
    half, odd = divmod(tensor.sizes[wrap_dim(dim, tensor.ndim)], 2)
    require(not odd, "glu needs an even size")
    return tensor.narrow(dim, 0, half), tensor.narrow(dim, half, half)
