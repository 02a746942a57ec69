"""Ops between complex numbers and their real parts."""

from dataclasses import replace

import torch

from torch_ocl.kernels.complex import map_complex
from torch_ocl.kernels.copy import copy, join_parts, parts
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.promotion import elementwise_output, empty_following
from torch_ocl.ops.pointwise.formula import MATH, Formula, Takes, pointwise_planner
from torch_ocl.plan import Builder, View, planner, require

_ABS = Formula("a", "fabs(a)", Takes.NUMBERS, integer="abs(a)")
_ANGLE = Formula("a", "a != a ? a : a < 0 ? (T)PI : (T)0")


@planner("complex")
def from_parts(p: Builder, real: View, imaginary: View) -> View:
    return join_parts(p, _complex_output(p, real, imaginary), real, imaginary)


@planner("polar")
def polar(p: Builder, radius: View, angle: View) -> View:
    require(radius.dtype != torch.float16, "polar does not take fp16")
    out = _complex_output(p, radius, angle)
    x, y = parts(out)
    code = "x = radius * cosine(angle); y = radius * sine(angle);"
    map_elements(
        p, code, radius.dtype, {"x": x, "y": y}, {"radius": radius, "angle": angle}, includes=(MATH,), vectors=True
    )
    return out


@pointwise_planner("abs", casts_output=False)
def magnitude(p: Builder, self: View) -> View:
    if not self.dtype.is_complex:
        return _ABS(p, self)
    return _map_parts(p, "hypot(x, y)", elementwise_output(p, self.dtype.to_real(), self), self)


@pointwise_planner("angle")
def angle(p: Builder, self: View) -> View:
    if not self.dtype.is_complex:
        return _ANGLE(p, self)
    return _map_parts(p, "atan2(y, x)", p.empty(self.sizes, self.dtype.to_real()), self)


@planner("_conj_physical", "conj_physical")
def conjugate(p: Builder, self: View) -> View:
    return copy(p, p.empty_like(self), replace(self, is_conj=self.dtype.is_complex and not self.is_conj))


def _complex_output(p: Builder, first: View, second: View) -> View:
    require(first.dtype == second.dtype in (torch.float16, torch.float32, torch.float64), "the parts' dtypes are wrong")
    return empty_following(p, first.dtype.to_complex(), first, second)


def _map_parts(p: Builder, code: str, out: View, self: View) -> View:
    if p.device.is_gpu:
        map_complex(p, f"const T x = a.x, y = a.y; out = {code};", self.dtype, {"out": out}, {"a": self})
    else:  # apart, the parts fill a CPU's vectors
        x, y = parts(self)
        map_elements(p, f"out = {code};", out.dtype, {"out": out}, {"x": x, "y": y}, vectors=True)
    return out
