"""Tensors made from numbers alone: ranges, identities and the indices of triangles."""

import functools
import math

import torch

from torch_ocl.kernels.complex import map_complex
from torch_ocl.kernels.copy import fill, zeros
from torch_ocl.kernels.promotion import floating, result_type
from torch_ocl.plan import Builder, Declined, Divisor, Kernel, Number, Scalar, View, planner, require


@planner("arange.start_step")
def arange(p: Builder, start: Scalar | int, end: Scalar, step: Scalar | int = 1, *, dtype: torch.dtype | None) -> View:
    first, stop, stride = _range_values(start, end, step)
    is_integral = all(isinstance(value, int) for value in (first, stop, stride))
    dtype = dtype or (torch.int64 if is_integral else torch.get_default_dtype())
    if dtype == torch.int64 and _truncates_before_counting():
        first, stop, stride, is_integral = int(first), int(stop), int(stride), True
        require(stride != 0, "the step is zero")
    count = -((first - stop) // stride) if is_integral else math.ceil((stop - first) / stride)
    return _progression(p, int(count), dtype, first, stride)


@planner("arange", "arange.start")
def arange_by_ones(p: Builder, *bounds: Scalar, dtype: torch.dtype | None) -> View:
    return arange(p, bounds[0] if len(bounds) == 2 else 0, bounds[-1], dtype=dtype)


@planner("range", "range.step")
def inclusive_range(
    p: Builder, start: Scalar, end: Scalar, step: Scalar | int = 1, *, dtype: torch.dtype | None
) -> View:
    first, last, stride = _range_values(start, end, step)
    return _progression(p, int((last - first) / stride) + 1, dtype or torch.get_default_dtype(), first, stride)


@planner("linspace")
def linspace(p: Builder, start: Scalar, end: Scalar, steps: int, *, dtype: torch.dtype | None) -> View:
    return _spaced(p, start, end, steps, None, dtype or floating(result_type(start, end)))


@planner("logspace")
def logspace(p: Builder, start: Scalar, end: Scalar, steps: int, base: Scalar, *, dtype: torch.dtype | None) -> View:
    return _spaced(p, start, end, steps, base, dtype or floating(result_type(start, end)))


@planner("eye", "eye.m")
def eye(p: Builder, *sizes: int, dtype: torch.dtype | None) -> View:
    rows, columns = sizes[0], sizes[-1]
    out = zeros(p, (rows, columns), dtype or torch.get_default_dtype())
    fill(p, out.as_strided([min(rows, columns)], [columns + 1]), 1)
    return out


@planner("tril_indices")
def tril_indices(p: Builder, rows: int, columns: int, offset: int, *, dtype: torch.dtype | None) -> View:
    return _triangle_indices(p, rows, columns, offset, dtype, is_upper=False)


@planner("triu_indices")
def triu_indices(p: Builder, rows: int, columns: int, offset: int, *, dtype: torch.dtype | None) -> View:
    return _triangle_indices(p, rows, columns, offset - 1, dtype, is_upper=True)


@functools.cache
def _truncates_before_counting() -> bool:
    """Older versions of PyTorch do, for int64 alone."""
    return len(torch.arange(1.5, dtype=torch.int64, device="cpu")) == 1


def _range_values(*numbers: Scalar | int) -> tuple[float, float, float]:
    start, end, step = (number.value if isinstance(number, Scalar) else number for number in numbers)
    require(not any(isinstance(value, complex) for value in (start, end, step)), "a range is real")
    require(math.isfinite(start) and math.isfinite(end), "a bound is not finite")
    require(step > 0 and end >= start or step < 0 and end <= start, "the step leads away from the end")
    require(abs((end - start) / step) < 2**63, "the range is too long")
    return start, end, step


def _progression(p: Builder, count: int, dtype: torch.dtype, start: float, step: float) -> View:
    require(dtype != torch.bool, "a range cannot be bool")
    compute = p.device.widest_float if dtype.is_floating_point else torch.int64
    return _write_terms(p, p.empty([count], dtype), compute, start=start, stride=step, end=None, base=None)


def _spaced(p: Builder, start: Scalar, end: Scalar, steps: int, base: Scalar | None, dtype: torch.dtype) -> View:
    require(dtype != torch.bool or steps <= 1, "a range cannot be bool")
    if dtype.is_complex:
        return _spaced_complex(p, start.value, (end if steps > 1 else start).value, base, p.empty([steps], dtype))
    require(not start.dtype.is_complex and not end.dtype.is_complex, "complex bounds need a complex dtype")
    out = p.empty([steps], dtype)
    first, last = start.value, end.value if steps > 1 else start.value
    if not dtype.is_floating_point and steps > 1:
        require(math.isfinite(first) and math.isfinite(last), "a bound is not finite")
        first, last = int(first), int(last)
    compute = p.device.widest_float
    if compute != torch.float64 and not dtype.is_floating_point:
        raise Declined("no fp64 on this device")  # which truncation to an integer needs
    return _write_terms(p, out, compute, start=first, stride=(last - first) / max(steps - 1, 1), end=last, base=base)


def _spaced_complex(p: Builder, first: complex, last: complex, base: Scalar | None, out: View) -> View:
    compute = p.device.widest_float

    def line(start: float, end: float) -> View:
        stride = (end - start) / max(out.numel - 1, 1)
        return _write_terms(p, p.empty(out.sizes, compute), compute, start=start, stride=stride, end=end, base=None)

    inputs: dict[str, View | Scalar] = {"a": line(first.real, last.real), "b": line(first.imag, last.imag)}
    code = "out = complex_pow(base, (C)(a.x, b.x));" if base else "out = (C)(a.x, b.x);"
    map_complex(p, code, compute.to_complex(), {"out": out}, inputs | ({"base": base} if base else {}))
    return out


def _write_terms(p: Builder, out: View, compute: torch.dtype, **values: Scalar | float | None) -> View:
    numbers = {name: None if value is None else Number(value, compute) for name, value in values.items()}
    p.launch_each(Kernel("ops/factories/progression.cl"), out.numel, out=out, **numbers)
    return out


def _triangle_indices(
    p: Builder, rows: int, columns: int, offset: int, dtype: torch.dtype | None, is_upper: bool
) -> View:
    """The lower triangle reaches to `offset`, and the upper one is all the rest."""
    require(rows >= 0 and columns >= 0, "a size is negative")
    offset = max(-rows, min(offset, columns))

    def staircase(height: int) -> int:
        sloping = max(0, min(height, columns))
        return sloping * (sloping + 1) // 2 + max(height - columns, 0) * columns

    lower = staircase(rows + offset) - staircase(offset)
    out = p.empty((2, rows * columns - lower if is_upper else lower), dtype or torch.int64)
    kernel = Kernel("ops/factories/triangle.cl", is_upper=is_upper)
    count = rows * columns if out.numel else 0
    p.launch_each(kernel, count, out=out, listed=out.sizes[1], columns=Divisor(columns), offset=offset)
    return out
