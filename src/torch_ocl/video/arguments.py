"""Checks the decoder's arguments. As in torchcodec, a tensor may stand for a number or a list."""

import math
import operator
from typing import Any

import numpy as np
import torch


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def whole_number(name: str, value: Any) -> int:
    """A float tensor is rounded towards zero, since indices often come from `torch.linspace`."""
    if isinstance(value, torch.Tensor) and value.numel() == 1 and value.dtype != torch.bool:
        value = math.trunc(number) if math.isfinite(number := value.item()) else number
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r:.60}") from None


def at_least(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or (number := whole_number(name, value)) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return number


def frame_indices(values: Any) -> np.ndarray:
    """Numbers too large for int64 stay as they are, for the caller's range check."""
    array = _vector("indices", values)
    if isinstance(values, torch.Tensor) and values.is_floating_point() and np.isfinite(array).all():
        array = np.array([math.trunc(value) for value in array.tolist()])
    if not all(isinstance(index, int) and not isinstance(index, bool) for index in array.tolist()):
        raise TypeError(f"frame indices are whole numbers, not {array.dtype}")
    return array


def real_numbers(name: str, values: Any) -> np.ndarray:
    return _vector(name, values).astype(np.float64)


def _vector(name: str, values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = torch.atleast_1d(values.squeeze()).tolist()
    elif isinstance(values, list | tuple):
        values = [value.squeeze().tolist() if isinstance(value, torch.Tensor) else value for value in values]
    array = np.asarray(values)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a list or a 1-D tensor, not of shape {array.shape}")
    return array
