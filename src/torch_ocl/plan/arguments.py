"""Kernel arguments other than tensors, integers and tuples of integers."""

from dataclasses import dataclass

import torch

from torch_ocl.plan.specs import Scalar


@dataclass(frozen=True)
class Number:
    """A scalar argument or a constant, as the type that `dtype` is computed in. A bare one is a float."""

    source: Scalar | float
    dtype: torch.dtype


@dataclass(frozen=True)
class Divisor:
    """For DIVIDE and DIVMOD, which multiply instead: a GPU takes some twenty instructions to divide."""

    value: int

    @property
    def multiplier_and_shift(self) -> tuple[int, int]:
        """For 0 <= n < 2^31, n / value is (mul_hi(n, multiplier) + n) >> shift. Wide indices simply divide."""
        value = max(self.value, 1)
        shift = (value - 1).bit_length()
        return (((1 << shift) - value) << 32) // value + 1, shift


@dataclass(frozen=True)
class Philox:
    """The generator's `.seed` and `.offset`. The generator then moves on by `counters`."""

    counters: int


@dataclass(frozen=True)
class Failure:
    """For RAISE. The calling thread's next wait raises the message, and so does every read of the result."""

    message: str
    is_index_error: bool = True
