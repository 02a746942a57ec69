"""Ops that only move and add elements, and so treat the real and imaginary parts alike."""

from dataclasses import replace
from functools import partial
from typing import Any

from torch_ocl.kernels.copy import join_parts, parts
from torch_ocl.plan import Builder, View, complex_planner, require
from torch_ocl.plan.table import KERNELS

_PADS = [
    f"{kind}_pad{rank}d{way}"
    for kind in ("reflection", "replication")
    for rank in (1, 2, 3)
    for way in ("", "_backward")
]


def _each_part(op: str, p: Builder, *arguments: Any) -> View:
    tensors = [value for value in arguments if isinstance(value, View)]
    dtype = tensors[0].dtype
    require(dtype.is_complex, "the input is real, and another argument is complex")
    require(
        all(tensor.dtype == dtype or not tensor.dtype.to_real().is_floating_point for tensor in tensors),
        "the dtypes differ",
    )

    def plan(part: int) -> View:
        own = (parts(value)[part] if isinstance(value, View) and value.dtype == dtype else value for value in arguments)
        return KERNELS[f"aten::{op}"].function(replace(p, destinations=()), *own)

    real, imaginary = plan(0), plan(1)
    return join_parts(p, p.empty_like(real, dtype), real, imaginary)


for _op in (*_PADS, "col2im", "unfold_backward", "masked_scatter"):
    complex_planner(_op)(partial(_each_part, _op))
