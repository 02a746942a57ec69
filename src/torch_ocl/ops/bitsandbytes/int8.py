"""LLM.int8: each row in 8 bits with its largest magnitude as a scale, and columns with outliers kept apart."""

import math
from typing import Any

import torch
from torch import Tensor

from torch_ocl.kernels.copy import reshape
from torch_ocl.kernels.reduction import Operand, Sweep, reduce_elements
from torch_ocl.kernels.reduction.reducers import Field, Reducer, extremes
from torch_ocl.ops.bitsandbytes.blockwise import check
from torch_ocl.ops.packed.checks import FLOATS
from torch_ocl.plan import Builder, View, decomposition, routine
from torch_ocl.runtime.launcher import run


@routine("ocl::bnb_int8_vectorwise_quant")
def quantise_rows(x: Tensor, threshold: float) -> tuple[Tensor, Tensor, Tensor | None]:
    check(x.dtype in FLOATS and x.ndim > 0, "only rows of 16-bit or 32-bit floats can be quantised")
    check(threshold >= 0, f"the threshold must not be negative, but is {threshold}")
    if not threshold:
        codes, scales = run(_quantise_rows, x, threshold)
        return codes, scales, None
    codes, scales, has_outlier = run(_quantise_rows, x, threshold)
    return codes, scales, has_outlier.nonzero().view(-1)


def _quantise_rows(p: Builder, x: View, threshold: float) -> tuple[View, ...]:
    rows, columns = math.prod(x.sizes[:-1]), x.sizes[-1]
    codes, scales = p.empty(x.sizes, torch.int8), p.empty((rows,), torch.float32)
    x = reshape(p, x, (rows, columns))
    results = [codes, scales]
    magnitude, code, inputs, limit = "fabs(x)", "x * factor", dict[str, Operand](), dict[str, Any]()
    if threshold:
        limit = {"limit": torch.tensor(threshold, dtype=x.dtype, device="cpu").item()}  # as PyTorch compares
        results.append(has_outlier := p.empty((columns,), torch.float32))
        any_beyond = Reducer((Field("any", "0"),), "a.any = fabs(x) >= limit ? (T)1 : a.any;", "a.any += b.any;")
        inputs["is_apart"] = flags = has_outlier.unsqueeze(0)
        reduce_elements(p, any_beyond, x.dtype, [0], {"x": x}, {"out": flags}, "out = a.any;", **limit)
        magnitude, code = "fabs(x) >= limit ? (T)0 : fabs(x)", f"is_apart != 0 ? (T)0 : {code}"
    # A row of zeros gives NaN, which has no integer.
    rounding = f"const T scaled = {code}; y = scaled != scaled ? (T)0 : rint(scaled);"
    sweep = Sweep(rounding, {"y": codes.view(x.sizes)}, {"factor": "1 / a.largest * 127"}, inputs)
    largest, out = extremes(x.dtype, largest=magnitude), {"out": scales.unsqueeze(1)}
    reduce_elements(p, largest, x.dtype, [1], {"x": x}, out, "out = a.largest;", sweep=sweep, **limit)
    return tuple(results)


@decomposition("ocl::bnb_int8_double_quant")
def quantise_both_ways(x: Tensor, threshold: float) -> tuple[Tensor | None, ...]:
    by_row, row_scales, outlier_columns = quantise_rows(x, threshold)
    rows = x.reshape(-1, x.shape[-1])
    ordinary = rows.masked_fill(rows.abs() >= threshold, 0) if threshold else rows
    by_column, column_scales, _ = quantise_rows(ordinary.t(), 0.0)
    return by_row, by_column.t().contiguous().view(x.shape), row_scales, column_scales, outlier_columns
