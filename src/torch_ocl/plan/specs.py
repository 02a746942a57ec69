"""What a planner sees of its arguments: layouts without data, and scalars without values unless it asks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from torch_ocl.plan import layout
from torch_ocl.plan.errors import require
from torch_ocl.plan.layout import Shape

MAX_ALIGNMENT = 16


class Memory(NamedTuple):
    """A tensor argument of the call, or a temporary of the plan. Each kind is numbered from zero."""

    slot: int
    is_temporary: bool = False
    alignment: int = MAX_ALIGNMENT


@dataclass(slots=True, unsafe_hash=True)  # never changed, but a frozen one takes four times as long to make
class View:
    """A strided view. Its methods make other views, as torch.Tensor's do, and never copy."""

    memory: Memory
    dtype: torch.dtype
    sizes: Shape
    strides: Shape
    byte_offset: int = 0  # from the argument's first element, or the temporary's start
    is_conj: bool = False
    is_neg: bool = False

    @staticmethod
    def of(tensor: torch.Tensor, slot: int) -> View:
        address = tensor.untyped_storage().data_ptr() + int(tensor.storage_offset()) * tensor.itemsize
        memory = Memory(slot, False, math.gcd(address, MAX_ALIGNMENT))
        return View(memory, tensor.dtype, tuple(tensor.shape), tensor.stride(), 0, tensor.is_conj(), tensor.is_neg())

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def numel(self) -> int:
        return math.prod(self.sizes)

    @property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        return layout.reach(self.sizes, self.strides)[1]

    @property
    def byte_range(self) -> range:
        """The bytes of its memory from the first element to the end of the last."""
        lowest, span = layout.reach(self.sizes, self.strides)
        start = self.byte_offset + lowest * self.dtype.itemsize
        return range(start, start + span * self.dtype.itemsize)

    @property
    def alignment(self) -> int:
        """Of the first element, in bytes, up to 16."""
        return math.gcd(self.memory.alignment, self.byte_offset)

    @property
    def order(self) -> Shape:
        """Dimensions from outermost to innermost in memory."""
        return layout.memory_order(self.sizes, self.strides)

    @property
    def is_contiguous(self) -> bool:
        return layout.is_dense_in(self.sizes, self.strides, range(len(self.sizes)))

    @property
    def is_channels_last(self) -> bool:
        return self.ndim in (4, 5) and layout.is_dense_in(
            self.sizes, self.strides, layout.channels_last_order(self.ndim)
        )

    @property
    def suggested_order(self) -> Shape:
        """PyTorch's suggest_memory_format: channels-last where strides rise that way, and contiguous if ambiguous."""
        contiguous = tuple(range(self.ndim))
        if self.ndim not in (4, 5) or self.strides[1] == 0:
            return contiguous
        channels_last = layout.channels_last_order(self.ndim)
        least = 0
        for dim in reversed(channels_last):
            if self.sizes[dim] == 0 or self.strides[dim] < least or (dim == 0 and least == self.strides[1]):
                return contiguous
            least = self.strides[dim] * self.sizes[dim]
        return channels_last

    def image_order(self, rank: int) -> Shape:
        """The suggested order of a batch of images with `rank` spatial dimensions. A lone image is contiguous."""
        return self.suggested_order if self.ndim == rank + 2 else tuple(range(self.ndim))

    @property
    def is_dense(self) -> bool:
        """No gaps and no overlap, in any order of dimensions."""
        return layout.is_dense_in(self.sizes, self.strides, self.order)

    @property
    def is_expanded(self) -> bool:
        return 0 in self.strides and any(
            size > 1 and stride == 0 for size, stride in zip(self.sizes, self.strides, strict=True)
        )

    def has_strides(self, strides: Sequence[int]) -> bool:
        """Equal wherever a stride matters."""
        dims = zip(self.sizes, self.strides, strides, strict=True)
        return self.numel == 0 or all(size == 1 or mine == theirs for size, mine, theirs in dims)

    def as_strided(self, sizes: Sequence[int], strides: Sequence[int], offset: int = 0) -> View:
        """`offset` counts elements from this view's first."""
        byte_offset = self.byte_offset + offset * self.dtype.itemsize
        return View(self.memory, self.dtype, tuple(sizes), tuple(strides), byte_offset, self.is_conj, self.is_neg)

    def permute(self, dims: Sequence[int]) -> View:
        return self.as_strided([self.sizes[dim] for dim in dims], [self.strides[dim] for dim in dims])

    def transpose(self, first: int, second: int) -> View:
        dims = list(range(self.ndim))
        dims[first], dims[second] = dims[second], dims[first]
        return self.permute(dims)

    def movedim(self, source: int, destination: int) -> View:
        dims = list(range(self.ndim))
        dims.insert(destination % self.ndim, dims.pop(source))
        return self.permute(dims)

    def unsqueeze(self, dim: int) -> View:
        dim %= self.ndim + 1
        stride = self.sizes[dim] * self.strides[dim] if dim < self.ndim else 1
        return self.as_strided(
            (*self.sizes[:dim], 1, *self.sizes[dim:]), (*self.strides[:dim], stride, *self.strides[dim:])
        )

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> View:
        sizes, strides = list(self.sizes), list(self.strides)
        sizes[dim], strides[dim] = length, strides[dim] * step
        return self.as_strided(sizes, strides, start * self.strides[dim])

    def select(self, dim: int, index: int) -> View:
        return self.narrow(dim, index, 1).permute([axis for axis in range(self.ndim) if axis != dim % self.ndim])

    def expand(self, sizes: Sequence[int]) -> View:
        if sizes == self.sizes:
            return self
        require(layout.broadcast_sizes(self.sizes, sizes) == tuple(sizes), "the shapes do not broadcast")
        added = len(sizes) - self.ndim
        dims = zip(self.sizes, self.strides, sizes[added:], strict=True)
        return self.as_strided(sizes, [0] * added + [stride if old == new else 0 for old, stride, new in dims])

    def try_view(self, sizes: Sequence[int]) -> View | None:
        assert math.prod(sizes) == self.numel
        strides = layout.view_strides(self.sizes, self.strides, sizes)
        return None if strides is None else self.as_strided(sizes, strides)

    def view(self, sizes: Sequence[int]) -> View:
        viewed = self.try_view(sizes)
        assert viewed is not None, f"{self} cannot be viewed as {sizes}"
        return viewed

    def reinterpret(self, dtype: torch.dtype) -> View:
        """The same bits as another dtype. A narrower dtype adds a last dimension for an element's parts."""
        parts = self.dtype.itemsize // dtype.itemsize
        bits = View(self.memory, dtype, self.sizes, self.strides, self.byte_offset)
        if parts == 1:
            return bits
        return bits.as_strided((*self.sizes, parts), (*(stride * parts for stride in self.strides), 1))


Guard = tuple[int, Any, bool, bool]  # a scalar's slot, a constant, whether they were equal, and whether signs count
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


@dataclass(frozen=True)
class Scalar:
    """A Scalar or float argument, or a 0-dim CPU tensor. Passed to a launch, its value is bound on each call."""

    slot: int
    dtype: torch.dtype  # for a Python number: bool, int64, float64 or complex128
    is_number: bool  # not a 0-dim tensor, which ranks higher in type promotion
    _value: Any = field(compare=False, repr=False)
    _guards: list[Guard] = field(compare=False, repr=False)
    is_imaginary: bool = False  # see parts

    sizes = ()
    strides = ()
    ndim = 0
    numel = 1

    @staticmethod
    def of(value: torch.Tensor | complex, slot: int, guards: list[Guard]) -> Scalar:
        """`guards` collects what the planner asks about the value."""
        if isinstance(value, torch.Tensor):
            return Scalar(slot, value.dtype, False, value.item(), guards)
        return Scalar(slot, _NUMBER_DTYPES[type(value)], True, value, guards)

    @property
    def value(self) -> Any:
        """Reading it makes a plan for each distinct value."""
        self._guards.append((self.slot, self._value, True, True))
        return self._value

    @property
    def parts(self) -> tuple[Scalar, Scalar]:
        """A complex scalar's two parts, to pass to a launch."""
        real = replace(self, dtype=self.dtype.to_real())
        return real, replace(real, is_imaginary=True)

    def equals(self, constant: float) -> bool:
        """Makes one plan for the constant and one for every other value."""
        self._guards.append((self.slot, constant, self._value == constant, False))
        return bool(self._value == constant)


class Slots:
    """Gives slots to the tensors of a plan that Python runs itself. In an op's call, the core gives them."""

    def __init__(self) -> None:
        self.tensors: list[torch.Tensor] = []
        self.scalars: list[Any] = []

    def describe(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return tuple(map(self.describe, value))
        if not isinstance(value, torch.Tensor):
            return value
        if value.is_cpu and value.ndim == 0:
            self.scalars.append(value.item())
            return Scalar.of(value, len(self.scalars) - 1, [])
        self.tensors.append(value)
        return View.of(value, len(self.tensors) - 1)
