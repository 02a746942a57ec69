"""A plan, and the builder that planners write it with."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from torch_ocl.plan.arguments import Number
from torch_ocl.plan.capabilities import Capabilities
from torch_ocl.plan.dtypes import c_type
from torch_ocl.plan.errors import Declined, require
from torch_ocl.plan.layout import Shape, ceil_div, dense_strides
from torch_ocl.plan.settings import Settings
from torch_ocl.plan.specs import Memory, Scalar, Tensor


@dataclass(frozen=True, init=False)
class Kernel:
    """A template, by its path in the package, and the constants that make one program of it."""

    template: str
    constants: tuple[tuple[str, Hashable], ...]

    def __init__(self, template: str, **constants: Hashable) -> None:
        object.__setattr__(self, "template", template)
        object.__setattr__(self, "constants", tuple(constants.items()))


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    groups: Shape
    local: Shape
    arguments: dict[str, Any]

    @property
    def tensors(self) -> list[Tensor]:
        return [value for value in self.arguments.values() if isinstance(value, Tensor)]


@dataclass(frozen=True)
class Plan:
    temporary_bytes: tuple[int, ...]
    launches: tuple[Launch, ...]
    results: tuple[Any, ...]  # each a Tensor, None, an int or a tuple of Tensors
    range_checks: tuple[tuple[int, torch.dtype], ...] = ()

    @property
    def kept(self) -> set[int]:
        """The temporaries that become results."""
        flat = (item for result in self.results for item in (result if isinstance(result, tuple) else [result]))
        return {item.memory.slot for item in flat if isinstance(item, Tensor) and item.memory.is_temporary}

    @property
    def lifetimes(self) -> dict[int, tuple[int, int]]:
        """The first and last launch that use each temporary. It holds memory only between them."""
        lifetimes: dict[int, tuple[int, int]] = {}
        for step, launch in enumerate(self.launches):
            for slot in (tensor.memory.slot for tensor in launch.tensors if tensor.memory.is_temporary):
                lifetimes[slot] = (lifetimes.get(slot, (step,))[0], step)
        return lifetimes

    @property
    def workspace(self) -> int:
        """The most bytes that temporaries other than results hold at once."""
        kept = self.kept
        scratch = [(self.temporary_bytes[slot], span) for slot, span in self.lifetimes.items() if slot not in kept]
        steps = range(len(self.launches))
        return max((sum(size for size, (first, last) in scratch if first <= step <= last) for step in steps), default=0)


@dataclass
class Builder:
    device: Capabilities = Capabilities()
    settings: Settings = Settings()
    destinations: Sequence[Tensor] = ()  # in an in-place or out= call, the tensors that receive the results
    aliases: dict[Memory, bool] = field(default_factory=dict)  # arguments that overlap one: True where identical
    temporary_bytes: list[int] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    range_checks: list[tuple[int, torch.dtype]] = field(default_factory=list)
    derived: dict[Hashable, Tensor] = field(default_factory=dict)  # copies of arguments that several steps share
    device_index: int | None = None  # where Find may time plans; None when planning without a device

    def empty(self, sizes: Sequence[int], dtype: torch.dtype, order: Iterable[int] | None = None) -> Tensor:
        """A new tensor, for a result or for workspace. `order` lists dimensions from outermost to innermost."""
        return self.empty_strided(sizes, dense_strides(sizes, order), dtype)

    def empty_like(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        if tensor.is_dense:
            return self.empty_strided(tensor.sizes, tensor.strides, dtype or tensor.dtype)
        return self.empty(tensor.sizes, dtype or tensor.dtype, None if tensor.is_expanded else tensor.order)

    def empty_strided(self, sizes: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
        require(all(size >= 0 for size in sizes), "a size is negative")
        tensor = Tensor(Memory(len(self.temporary_bytes), is_temporary=True), dtype, tuple(sizes), tuple(strides))
        self.temporary_bytes.append(tensor.span * dtype.itemsize)
        return tensor

    def destination(self, sizes: Sequence[int], dtype: torch.dtype) -> Tensor | None:
        """The caller's tensor for the one result, if it fits and every argument that overlaps it is identical to it.

        Only a planner that takes any output strides, and reads no element after another's write, needs to ask.
        """
        if len(self.destinations) != 1 or not all(self.aliases.values()):
            return None
        destination = self.destinations[0]
        return destination if (destination.sizes, destination.dtype) == (tuple(sizes), dtype) else None

    def check_fits(self, scalar: Scalar, dtype: torch.dtype) -> None:
        """On each call, raises PyTorch's overflow error if the value does not fit `dtype`."""
        if dtype != torch.bool and not dtype.is_complex:
            self.range_checks.append((scalar.slot, dtype))

    def check_dtype(self, dtype: torch.dtype) -> None:
        """Declines a dtype that no kernel can compute in here."""
        c_type(dtype)
        if dtype == torch.float64 and not self.device.fp64:
            raise Declined("no fp64 on this device")

    def launch(self, kernel: Kernel, groups: Sequence[int], local: Sequence[int], /, **arguments: Any) -> None:
        """Runs `groups` work-groups of `local` work-items. With no groups, it does nothing."""
        for value in arguments.values():
            if isinstance(value, Tensor | Number):
                self.check_dtype(value.dtype)
            source = value.source if isinstance(value, Number) else value
            if isinstance(source, Scalar):
                c_type(source.dtype)
        if all(groups):
            self.launches.append(Launch(kernel, (*groups, 1, 1)[:3], (*local, 1, 1)[:3], arguments))

    def launch_each(self, kernel: Kernel, count: int, /, **arguments: Any) -> None:
        """Runs a `kernel_for_each` template with one work-item for each of `count` items."""
        size = self.device.group_size
        self.launch(kernel, [ceil_div(count, size)], [size], count=count, **arguments)

    def redirect(self, temporary: Tensor, target: Tensor) -> None:
        """Makes every launch use `target`'s memory in place of a temporary with the same layout."""

        def moved(value: Any) -> Any:
            if not isinstance(value, Tensor) or value.memory != temporary.memory:
                return value
            return replace(value, memory=target.memory, byte_offset=value.byte_offset + target.byte_offset)

        self.launches = [
            replace(launch, arguments={name: moved(value) for name, value in launch.arguments.items()})
            for launch in self.launches
        ]

    def finish(self, *results: Any) -> Plan:
        frozen = tuple(tuple(result) if isinstance(result, list) else result for result in results)
        return Plan(tuple(self.temporary_bytes), tuple(self.launches), frozen, tuple(self.range_checks))
