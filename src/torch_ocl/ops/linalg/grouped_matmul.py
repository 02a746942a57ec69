"""`torch._grouped_mm`, the product of a mixture of experts.

The groups' sizes change with every batch. Each group is multiplied in a window of a rounded size, so few plans serve.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ocl.plan import Builder, Divisor, Kernel, View, require, routine
from torch_ocl.plan.dtypes import BITS
from torch_ocl.plan.layout import bucket, bucket_step, round_up
from torch_ocl.runtime.launcher import run

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_ROW_ALIGNMENT = 16  # bytes, as in PyTorch's results


@routine("_grouped_mm")
def grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None, bias: Tensor | None, out_dtype: torch.dtype | None) -> Tensor:
    """`offs` has the end of each group: among the rows or columns of a lone matrix, or along k if both are lone."""
    require(a.dtype in _DTYPES and b.dtype == a.dtype and out_dtype in (None, a.dtype), "the dtypes are wrong")
    require({a.ndim, b.ndim} <= {2, 3} and bias is None, "expected matrices or batches of them, and no bias")
    require(a.ndim == b.ndim == 2 or a.shape[-1] == b.shape[-2], "the inner sizes differ")
    if offs is None:
        require(a.ndim == b.ndim == 3 and len(a) == len(b), "without offsets, both must be batches of one size")
        return torch.bmm(a, b, out=_result(a, len(a), a.shape[1], b.shape[2]))
    require(2 in (a.ndim, b.ndim) and offs.ndim == 1 and offs.dtype == torch.int32, "the offsets are wrong")
    if a.ndim == b.ndim:
        out = _result(a, len(offs), len(a), b.shape[1])
        _multiply_along_k(out, a.T, b, offs)
        return out
    out = _result(a, a.shape[-2], b.shape[-1])
    if a.ndim == 2:
        _multiply_rows(out, a, b, offs)
    else:
        _multiply_rows(out.T, b.T, a.mT, offs)
    return out


def _result(like: Tensor, *sizes: int) -> Tensor:
    pitch = round_up(sizes[-1], _ROW_ALIGNMENT // like.itemsize)
    return like.new_empty_strided(sizes, (sizes[-2] * pitch, pitch, 1)[-len(sizes) :])


def _groups(offs: Tensor, length: int) -> Sequence[tuple[int, int]]:
    """The start and end of each. As in a slice, an end may lie past the last row."""
    bounds = [0, *(min(end, length) for end in offs.tolist())]
    require(bounds == sorted(bounds), "the offsets fall")
    return list(itertools.pairwise(bounds))


def _multiply_rows(out: Tensor, rows: Tensor, weights: Tensor, offs: Tensor) -> None:
    """A window may reach into the following groups, whose own products then overwrite those rows."""
    require(len(offs) == len(weights), "each matrix needs one offset")
    groups = _groups(offs, len(rows))
    for index, (start, end) in enumerate(groups):
        count = end - start
        windows = [slice(start, start + bucket(count))] if count else []
        if start + bucket(count) > groups[-1][1]:
            most = bucket(count) - bucket_step(count)
            windows = [slice(start, start + most), slice(end - bucket(count - most), end)]
        for window in windows:
            torch.mm(rows[window], weights[index], out=out[window])


def _multiply_along_k(out: Tensor, left: Tensor, right: Tensor, offs: Tensor) -> None:
    """Both operands have their groups in rows. Windows are filled up with zeros, in both, lest a NaN spread."""
    length = min(len(left), len(right))
    groups = _groups(offs, length)
    starts = [start for start, _ in groups]
    if any(bucket(end - start) != end - start for start, end in groups):
        offs = offs.to(out.device).contiguous()
        left, right = (run(_spread, operand[:length], offs) for operand in (left, right))
        starts = list(map(_spread_start, itertools.count(), starts))
    for index, (first, (start, end)) in enumerate(zip(starts, groups, strict=True)):
        window = slice(first, first + bucket(end - start))
        torch.mm(left[window].T, right[window], out=out[index])


def _spread_start(group: int, start: int) -> int:
    """Leaves each group room for its bucket. spread_groups.cl has the same formula."""
    return start + start // 8 + 16 * group


def _spread(p: Builder, x: View, ends: View) -> View:
    """A copy of `x` with rows of zeros after each group."""
    (length, columns), groups = x.sizes, ends.sizes[0]
    width = _ROW_ALIGNMENT // x.dtype.itemsize
    out = p.empty_strided((_spread_start(groups, length), columns), (round_up(columns, width), 1), x.dtype)
    if x.strides[1] != 1 or x.strides[0] % width or columns % width or x.alignment < _ROW_ALIGNMENT:
        width = 1
    bits = BITS[x.dtype.itemsize]
    p.launch_each(
        Kernel("ops/linalg/spread_groups.cl", WIDTH=width),
        out.numel // width,
        out=out.reinterpret(bits),
        x=x.reinterpret(bits),
        ends=ends,
        groups=groups,
        length=length,
        vectors=Divisor(columns // width),
        strides=x.strides,
        pitch=out.strides[0],
    )
    return out
