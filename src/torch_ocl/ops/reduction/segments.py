"""Reductions over runs of a dimension. They scatter by each element's segment, so no long segment holds up the rest."""

import math

import torch
from torch import Tensor

from torch_ocl.plan import decomposition, require
from torch_ocl.plan.dtypes import compute_dtype

_FOLDS = {
    "sum": ("sum", 0),
    "mean": ("sum", 0),
    "prod": ("prod", 1),
    "max": ("amax", -math.inf),
    "min": ("amin", math.inf),
}
_FOLDS |= {"amax": _FOLDS["max"], "amin": _FOLDS["min"]}


class _Segments:
    """Elements that lie in no segment go to a spare one, after the last."""

    def __init__(self, data: Tensor, reduce: str, lengths: Tensor | None, offsets: Tensor | None, axis: int) -> None:
        given = lengths if offsets is None else offsets
        require(given is not None and given.dtype in (torch.int32, torch.int64), "expected lengths or offsets")
        assert given is not None
        require(reduce in _FOLDS and data.is_floating_point(), "expected a known reduction, and floats")
        require(1 <= given.ndim <= data.ndim and axis in (given.ndim - 1, given.ndim - 1 - data.ndim), "wrong axis")
        require(given.shape[:-1] == data.shape[: given.ndim - 1], "the leading sizes differ")
        self.axis = given.ndim - 1
        offsets = torch.constant_pad_nd(given.cumsum(-1), (1, 0)) if offsets is None else offsets.long().contiguous()
        self.count, size = offsets.size(-1) - 1, data.size(axis)
        require(self.count >= 0, "there are no offsets")
        lengths = offsets.diff()
        is_sound = (lengths >= 0).all() & (offsets >= 0).all() & (offsets <= size).all()
        torch._assert_async(is_sound, "a segment has a negative length or lies outside the data")
        places = torch.arange(size, device=data.device).repeat(*given.shape[:-1], 1)
        numbers = (torch.searchsorted(offsets, places, right=True) - 1) % (self.count + 1)
        trailing = [1] * (data.ndim - given.ndim)
        self.lengths = lengths.view(*lengths.shape, *trailing)
        self._numbers = numbers.view(*numbers.shape, *trailing).expand(data.shape)

    def fold(self, values: Tensor, how: str, initial: float) -> Tensor:
        sizes = list(values.shape)
        sizes[self.axis] = self.count + 1
        folded = values.new_full(sizes, initial).scatter_reduce_(self.axis, self._numbers, values, how)
        return folded.narrow(self.axis, 0, self.count)

    def spread(self, values: Tensor) -> Tensor:
        """Gives each element its segment's value, or zero."""
        padding = (0, 0) * (values.ndim - self.axis - 1) + (0, 1)
        return torch.constant_pad_nd(values, padding).gather(self.axis, self._numbers)

    def marked(self, marks: Tensor) -> Tensor:
        """For each element, how many of its segment are marked."""
        return self.spread(self.fold(marks.int(), "sum", 0))


@decomposition("segment_reduce")
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None,
    indices: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    unsafe: bool,
    initial: float | None,
) -> Tensor:
    require(indices is None, "PyTorch has no segments by indices")
    if lengths is not None and offsets is None and not unsafe:
        require(-data.ndim <= axis < data.ndim, "wrong axis")
        require(((lengths >= 0).all() & (lengths.sum(-1) == data.size(axis)).all()).item(), "wrong lengths")
    segments = _Segments(data, reduce, lengths, offsets, axis)
    how, identity = _FOLDS[reduce]
    out = segments.fold(data.to(compute_dtype(data.dtype)), how, identity if initial is None else initial)
    if reduce == "mean":
        out = out / (segments.lengths if initial is None else segments.lengths.clamp(min=1))
    return out.to(data.dtype, memory_format=torch.contiguous_format, copy=True)


@decomposition("_segment_reduce_backward")
def segment_reduce_backward(
    grad: Tensor,
    output: Tensor,
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    initial: float | None,
) -> Tensor:
    segments = _Segments(data, reduce, lengths, offsets, axis)
    grad = grad.to(compute_dtype(data.dtype))
    shares = segments.spread(grad / segments.lengths if reduce == "mean" else grad)
    if reduce == "prod":
        shares = _times_the_others(segments, shares, data.to(grad.dtype), 1 if initial is None else initial)
    elif reduce not in ("sum", "mean"):
        is_chosen = (data == segments.spread(output)) | data.isnan()
        shares = (shares / segments.marked(is_chosen).clamp(min=1)).where(is_chosen, 0)
    return shares.to(data.dtype).contiguous()


def _times_the_others(segments: _Segments, shares: Tensor, data: Tensor, initial: float) -> Tensor:
    """Zeros and NaNs cannot be divided out of a product, so they are counted."""
    is_zero, is_nan = data == 0, data.isnan()
    factors = data.where(~(is_zero | is_nan), 1)
    others = segments.spread(segments.fold(factors, "prod", initial)) / factors
    others = others.where(segments.marked(is_zero) <= is_zero.int(), 0)
    return shares * others.where(segments.marked(is_nan) <= is_nan.int(), math.nan)
