"""Transforms along one dimension of a strided tensor, as passes over memory. The target may be the source."""

import math
from dataclasses import replace

import torch

from torch_ocl.fft import lengths
from torch_ocl.fft.passes import End, launch_pass, longest, roots_constants, step
from torch_ocl.kernels.complex import as_reals
from torch_ocl.kernels.copy import copy
from torch_ocl.plan import Builder, Kernel, Number, View
from torch_ocl.plan.layout import coalesce


def complex_to_complex(p: Builder, target: View, source: View, dim: int, is_inverse: bool, scale: float = 1) -> View:
    written, read = _as_signals(p, target, source, dim)
    _transform(p, End(read), End(written), source.sizes[dim], is_inverse, scale)
    return target


def real_to_complex(p: Builder, target: View, source: View, dim: int, scale: float = 1) -> View:
    """The target holds the whole spectrum, or its first half."""
    written, read = _as_signals(p, target, source, dim)
    length, kept = source.sizes[dim], target.sizes[dim]
    pairs = _as_pairs(read) if kept == length // 2 + 1 else None
    # Only a pass that holds a whole spectrum can unfold it.
    if pairs and lengths.is_smooth(length) and length // 2 <= longest(p, source.dtype, is_strided=False):
        launch_pass(p, End(pairs), End(written, "folded"), length // 2, length // 2, 1, False, scale)
    else:
        _transform(p, End(read, "real"), End(written, count=kept if kept < length else None), length, False, scale)
    return target


def complex_to_real(p: Builder, target: View, source: View, dim: int, scale: float = 1) -> View:
    """The inverse transform. The source holds at least the first half of the spectrum."""
    written, read = _as_signals(p, target, source, dim)
    length = target.sizes[dim]
    if pairs := _as_pairs(written):
        _transform(p, End(read, "folded"), End(pairs), length // 2, True, scale)
    else:
        _transform(p, End(read, "hermitian"), End(written, "real"), length, True, scale)
    return target


def _transform(p: Builder, source: End, target: End, length: int, is_inverse: bool, scale: float) -> None:
    if not lengths.is_smooth(length):
        _bluestein(p, source, target, length, is_inverse, scale)
        return
    dtype, is_strided = source.tensor.dtype, _is_strided(source.tensor) or _is_strided(target.tensor)
    fits = length <= longest(p, dtype, is_strided)
    factors = (length,) if fits else lengths.passes(length, longest(p, dtype, is_strided=True))
    for index, factor in enumerate(factors):
        is_last = index == len(factors) - 1
        written = target if is_last else End(_workspace(p, source.tensor, length))
        launch_pass(p, source, written, factor, length, math.prod(factors[:index]), is_inverse, scale if is_last else 1)
        source = written


def _bluestein(p: Builder, source: End, target: End, length: int, is_inverse: bool, scale: float) -> None:
    """A transform of any length is a convolution with a chirp, which transforms of a smooth length compute."""
    real, padded = source.tensor.dtype.to_real(), lengths.padded(2 * length - 1)
    chirp, conjugate, spectrum = (p.empty((1, padded, 1), real.to_complex()) for _ in range(3))
    p.launch_each(
        Kernel("fft/chirp.cl", lanes=1, **roots_constants(real)),
        padded,
        writes=["chirp", "conjugate"],
        chirp=as_reals(chirp),
        conjugate=as_reals(conjugate),
        length=length,
        reach=4 * length,  # keeps index_t wide enough for `root`
        chirp_step=step(2 * length, real),
        sign=Number(-1 if is_inverse else 1, real),
    )
    _transform(p, End(conjugate), End(spectrum), padded, False, 1 / padded)
    between = _workspace(p, source.tensor, padded)
    _transform(p, replace(source, factors=chirp, count=length), End(between), padded, False, 1)
    target = replace(target, factors=chirp, count=target.count or length)
    _transform(p, End(between, factors=spectrum), target, padded, True, scale)


def _as_signals(p: Builder, target: View, source: View, dim: int) -> tuple[View, View]:
    """Both with three dimensions: outer signals, elements and inner signals. The target must be dense."""
    batch = [axis for axis in target.order if axis != dim]
    sizes, layouts = coalesce(
        [target.sizes[axis] for axis in batch], *([view.strides[axis] for axis in batch] for view in (target, source))
    )
    if len(sizes) > 2:
        return _as_signals(p, target, copy(p, p.empty(source.sizes, source.dtype, target.order), source), dim)
    if len(sizes) == 1:
        is_inner = any(own[0] < view.strides[dim] for own, view in zip(layouts, (target, source), strict=True))
        sizes = (1, *sizes) if is_inner else (*sizes, 1)
        layouts = [own * 2 for own in layouts]
    written, read = (
        view.as_strided((sizes[0], view.sizes[dim], sizes[1]), (outer, view.strides[dim], inner))
        for view, (outer, inner) in zip((target, source), layouts, strict=True)
    )
    return written, read


def _as_pairs(signals: View) -> View | None:
    """Real signals as complex ones of half the length, if their layout allows."""
    (outer, length, inner), dtype = signals.sizes, signals.dtype.to_complex()
    before, after = signals.strides[0] * (outer > 1), signals.strides[2] * (inner > 1)
    if signals.strides[1] != 1 or length % 2 or before % 2 or after % 2 or signals.alignment % dtype.itemsize:
        return None
    return replace(signals, dtype=dtype, sizes=(outer, length // 2, inner), strides=(before // 2, 1, after // 2))


def _is_strided(signals: View) -> bool:
    return signals.sizes[2] > 1 and signals.strides[2] < signals.strides[1]


def _workspace(p: Builder, like: View, length: int) -> View:
    dtype: torch.dtype = like.dtype.to_real().to_complex()
    return p.empty((like.sizes[0], length, like.sizes[2]), dtype, (0, 1, 2) if _is_strided(like) else (0, 2, 1))
