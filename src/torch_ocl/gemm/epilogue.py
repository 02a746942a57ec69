"""What becomes of a product's sums before they are stored."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from torch_ocl.gemm.loaders.matrix import Layout
from torch_ocl.plan import Scalar

Tensor = TypeVar("Tensor")
Other = TypeVar("Other")


class Library(NamedTuple):
    """A template that defines what statements call, and the value of its variable `functions`."""

    template: str
    functions: Hashable
    may_approximate: bool = False  # two units in the last place of a division or square root do not matter


@dataclass(frozen=True)
class Epilogue(Generic[Tensor]):
    """y = alpha * sum + beta * addend, and then any elementwise statements on y. Tensors have the result's sizes."""

    addend: Tensor | None = None
    alpha: Scalar | None = None  # None is one
    beta: Scalar | None = None
    statements: str = ""  # OpenCL C, in the type of the sums
    inputs: tuple[tuple[str, Tensor], ...] = ()  # what the statements read, by name; none may overlap the result
    library: Library | None = None

    def map(self, function: Callable[[Tensor], Other]) -> Epilogue[Other]:
        inputs = tuple((name, function(tensor)) for name, tensor in self.inputs)
        addend = None if self.addend is None else function(self.addend)
        return Epilogue(addend, self.alpha, self.beta, self.statements, inputs, self.library)

    def for_part(self, out: Tensor, is_first: bool, is_last: bool) -> Epilogue[Tensor]:
        """For one of several products that add up in `out`."""
        part = self if is_first else replace(self, addend=out, beta=None)
        return part if is_last else replace(part, statements="", inputs=(), library=None)


@dataclass(frozen=True)
class EpilogueLayout:
    """What a program fixes about an epilogue."""

    addend: Layout | None
    named_inputs: tuple[tuple[str, Layout], ...]
    statements: str
    library: Library | None
    is_atomic: bool

    @property
    def inputs(self) -> dict[str, Layout]:
        return dict(self.named_inputs)

    @property
    def reads(self) -> list[Layout]:
        return list(filter(None, (self.addend, *self.inputs.values())))
