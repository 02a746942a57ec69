"""A matrix unit as data: which lane holds which elements of c += a @ b.T.

Kernels index by the record alone. They reach the instructions through the unit's header, whose functions
emulated/matrix_unit.cl describes.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

Axis = Literal["row", "column"]
BLOCK = 16  # a unit multiplies 16 rows over 16 k, with as many instructions as that takes


class Digit(NamedTuple):
    """One digit of a lane's or an element's number. It moves `stride` along `axis`, or None where lanes hold copies."""

    axis: Axis | None
    size: int
    stride: int = 1


class Term(NamedTuple):
    """number / divisor % size * stride"""

    divisor: int
    size: int
    stride: int


@dataclass(frozen=True)
class Fragment:
    """A matrix that is spread over a unit's lanes. Digits go from the least significant. Columns of a and b are k.

    A lane's elements form a small grid of their own. A slot is a row or column of that grid.
    """

    lane: tuple[Digit, ...]
    element: tuple[Digit, ...]

    @property
    def count(self) -> int:
        """The elements in each lane."""
        return math.prod(digit.size for digit in self.element)

    @property
    def run(self) -> int:
        """The neighbouring columns that lie side by side in a lane."""
        first = self.element[0]
        return first.size if (first.axis, first.stride) == ("column", 1) else 1

    def slots(self, axis: Axis) -> int:
        return math.prod(digit.size for digit in self.element if digit.axis == axis)

    def lane_bits(self, axis: Axis) -> list[int]:
        """The bits of a lane's number that move it along the axis."""
        return [term.divisor << bit for term in self.lane_position(axis) for bit in range(term.size.bit_length() - 1)]

    def lane_position(self, axis: Axis) -> list[Term]:
        """From a lane to the position of its first slot."""
        return _terms(self.lane, axis)

    def lane_rank(self, axis: Axis) -> list[Term]:
        """From a lane to its number among the lanes along the axis."""
        return _packed(self.lane_position(axis))

    def element_slot(self, axis: Axis) -> list[Term]:
        return _packed(_terms(self.element, axis))

    def slot_position(self, axis: Axis) -> list[Term]:
        """From a slot to its distance from the first."""
        pairs = zip(_terms(self.element, axis), self.element_slot(axis), strict=True)
        return [Term(slot.stride, term.size, term.stride) for term, slot in pairs]

    def covers(self, axis: Axis, length: int) -> bool:
        """Whether the digits reach each position of the axis once."""
        reached = 1
        for term in sorted(_terms((*self.lane, *self.element), axis), key=lambda term: term.stride):
            if term.stride != reached:
                return False
            reached *= term.size
        return reached == length


@dataclass(frozen=True)
class MatrixUnit:
    """Multiplies fp16 or bf16, two to a word with the lower element in the low half, and sums in fp32."""

    header: str
    lanes: int
    n: int  # rows of b: 8 or 16
    a: Fragment  # 16 x 16
    b: Fragment  # n x 16
    c: Fragment  # 16 x n
    registers: int | None = None  # the most words of operands and sums in a lane with which kernels do not spill
    copies_in_background: bool = False  # from global to local memory, without passing through registers
    doubles_header: str | None = None  # defines `multiply_doubles`, where the unit takes float64 too
    includes: tuple[str, ...] = ()  # the lesser units that a device with this one has too

    def __post_init__(self) -> None:
        for name, rows, columns in (("a", BLOCK, BLOCK), ("b", self.n, BLOCK), ("c", BLOCK, self.n)):
            fragment: Fragment = getattr(self, name)
            lanes = math.prod(digit.size for digit in fragment.lane)
            if not (lanes == self.lanes and fragment.covers("row", rows) and fragment.covers("column", columns)):
                raise ValueError(f"fragment {name} does not spread {rows} x {columns} over {self.lanes} lanes")

    def holds(self, sums: int, a_blocks: int, b_blocks: int, others: int = 0) -> bool:
        """Whether its lanes have the registers for these 16 x 16 blocks, and for `others` words each."""
        across = BLOCK // self.n
        words = sums * across * self.c.count + (a_blocks * self.a.count + b_blocks * across * self.b.count) // 2
        return self.registers is None or words + others <= self.registers


def _terms(digits: tuple[Digit, ...], axis: Axis) -> list[Term]:
    terms, divisor = [], 1
    for digit in digits:
        if digit.axis == axis:
            terms.append(Term(divisor, digit.size, digit.stride))
        divisor *= digit.size
    return terms


def _packed(terms: list[Term]) -> list[Term]:
    sizes = [term.size for term in terms]
    return [term._replace(stride=math.prod(sizes[:index])) for index, term in enumerate(terms)]
