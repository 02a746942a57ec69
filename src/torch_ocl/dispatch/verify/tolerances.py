"""How far a result may lie from the CPU's before it counts as wrong."""

import math
import re
from collections.abc import Callable, Sequence

import torch

from torch_ocl.dispatch.schemas import Op
from torch_ocl.plan import Settings

_BY_DTYPE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
_BY_PRECISION = {"highest": 0.0, "high": 2e-4, "default": 1.6e-2}
_MULTIPLIES_MATRICES = re.compile(r"mm|mv$|product|conv|linear|attention|dist|lstm|gru|rnn")
_DEVIATIONS = 6


def of_dtypes(dtypes: Sequence[torch.dtype]) -> float:
    return max((_BY_DTYPE.get(dtype.to_real(), 0.0) for dtype in dtypes), default=0.0)


def relative_tolerance(op: Op, dtypes: Sequence[torch.dtype], state: Settings) -> float:
    """That of the coarsest dtype among a call's tensors, or of the precision that float32 products are made in."""
    tolerances = [of_dtypes(dtypes)]
    if torch.float32 in dtypes and _MULTIPLIES_MATRICES.search(op.base_name):
        tolerances += [_BY_PRECISION[precision] for precision in (state.precision or "highest", state.torch_precision)]
    return max(tolerances)


def disturbed(tensor: torch.Tensor, tolerance: float, generator: torch.Generator) -> torch.Tensor:
    """The tensor with errors of the size that rounding makes."""
    if not _is_inexact(tensor) or tensor.numel() == 0:
        return tensor
    factors = 1 + tolerance / 2 * torch.randn(tensor.shape, dtype=torch.float64, generator=generator)
    return torch.empty_like(tensor).copy_(tensor * factors)


def difference(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: float, variants: Callable[[], list[torch.Tensor]]
) -> str | None:
    """Describes how `actual` is wrong, if it is.

    A sum that cancels has an error far above its own size. So a result that fails is judged again by how much the
    CPU's own moves when its inputs are disturbed: `variants` gives those results.
    """
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype} {list(actual.shape)}, but the CPU gives {expected.dtype} {list(expected.shape)}"
    if expected.numel() == 0:
        return None
    if not _is_inexact(expected):
        if expected.is_floating_point():  # eight bits, with no arithmetic of their own
            actual, expected = actual.float().nan_to_num(), expected.float().nan_to_num()
        return _describe(actual != expected, actual, expected)

    limits = torch.finfo(expected.dtype)
    wide = torch.complex128 if expected.is_complex() else torch.float64
    ours, theirs = actual.to(wide), expected.to(wide)
    size = theirs.abs()
    is_ordinary = size < limits.max / 4  # not NaN, infinite or a mask's huge constant
    errors = (ours - theirs).abs()
    differs = (ours != theirs) & ~(ours.isnan() & theirs.isnan())
    # A device may flush numbers below `tiny` to zero.
    allowed = tolerance * (size.nan_to_num(posinf=0) + _root_mean_square(size[is_ordinary])) + limits.tiny
    wrong = differs & ~(errors <= allowed)
    if wrong.any() and (others := [variant.to(wide) for variant in variants() if variant.shape == expected.shape]):
        moves = (torch.stack(others) - theirs).abs().nan_to_num(nan=0, posinf=0)
        allowed += _DEVIATIONS * moves.mean(0).clamp_min(_root_mean_square(moves[:, is_ordinary]))
        wrong &= ~(errors <= allowed)
    return _describe(wrong, actual, expected)


def _describe(wrong: torch.Tensor, actual: torch.Tensor, expected: torch.Tensor) -> str | None:
    if not wrong.any():
        return None
    wide = torch.complex128 if expected.is_complex() else torch.float64
    errors = (actual.to(wide) - expected.to(wide)).abs().nan_to_num(nan=math.inf, posinf=math.inf).where(wrong, -1)
    worst = torch.unravel_index(errors.argmax(), errors.shape)
    return (
        f"differs in {int(wrong.sum()):,} of {wrong.numel():,} elements. The largest error is {errors.max():.3g} at "
        f"{[int(index) for index in worst]}: {actual[worst].item()} on the device, {expected[worst].item()} on the CPU"
    )


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.dtype.to_real() in _BY_DTYPE


def _root_mean_square(values: torch.Tensor) -> float:
    largest = float(values.max()) if values.numel() else 0.0
    return largest and largest * float((values / largest).square().mean().sqrt())
