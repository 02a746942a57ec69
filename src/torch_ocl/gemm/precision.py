"""What each precision level asks of an fp32 product. docs/precision.md derives the bounds."""

import torch

from torch_ocl.plan import Settings
from torch_ocl.plan.settings import Precision

_PLANES = {"default": 1, "high": 2, "highest": 3}


def level(settings: Settings) -> Precision:
    return settings.precision or settings.torch_precision


def planes(settings: Settings, dtype: torch.dtype) -> int:
    """The 16-bit pieces that matrix units need of each operand."""
    return _PLANES[level(settings)] if dtype == torch.float32 else 1


def must_split(settings: Settings, dtype: torch.dtype) -> bool:
    return settings.emulate_passes and dtype == torch.float32


def passes(count: int) -> tuple[tuple[int, int], ...]:
    """The pairs of pieces to multiply, smallest product first. Pairs below the last piece's own error are left out."""
    return tuple((a, order - a) for order in reversed(range(count)) for a in range(order + 1))
