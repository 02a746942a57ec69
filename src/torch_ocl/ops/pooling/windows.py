"""Where a pooling's windows lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch_ocl.plan import Divisor, View, require
from torch_ocl.plan.layout import Shape, ceil_div

LONGEST_UNROLLED = 3


@dataclass(frozen=True)
class Slide:
    """A sliding window along one dimension."""

    size: int
    stride: int
    padding: int
    dilation: int

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int, ceil_mode: bool) -> int:
        room = length + 2 * self.padding - self.extent
        count = (ceil_div(room, self.stride) if ceil_mode else room // self.stride) + 1
        starts_in_padding = ceil_mode and (count - 1) * self.stride >= length + self.padding
        return count - starts_in_padding


@dataclass(frozen=True)
class Windows:
    """Adaptive windows have no slides: they divide the input evenly."""

    input_sizes: Shape
    output_sizes: Shape
    slides: tuple[Slide, ...] = ()

    @classmethod
    def sliding(
        cls,
        x: View,
        rank: int,
        size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        ceil_mode: bool,
    ) -> "Windows":
        require(x.ndim in (rank + 1, rank + 2) and all(x.sizes[-rank - 1 :]), "the input has the wrong shape")
        lists = [size, stride or size, padding, dilation]
        require(all(len(values) in (1, rank) for values in lists), "expected one number, or one for each dimension")
        slides = tuple(Slide(*(values[dim % len(values)] for values in lists)) for dim in range(rank))
        require(all(min(slide.size, slide.stride, slide.dilation) > 0 for slide in slides), "a window is not positive")
        require(all(0 <= slide.padding <= slide.size // 2 for slide in slides), "padding must be at most half a window")
        counts = tuple(slide.count(length, ceil_mode) for slide, length in zip(slides, x.sizes[-rank:], strict=True))
        require(min(counts) > 0, "the output is too small")
        return cls(x.sizes[-rank:], counts, slides)

    @classmethod
    def adaptive(cls, x: View, rank: int, output_sizes: Sequence[int]) -> "Windows":
        require(x.ndim in (rank + 1, rank + 2) and all(x.sizes[-rank:]), "the input has the wrong shape")
        require(len(output_sizes) == rank and min(output_sizes) >= 0, "the output size is wrong")
        return cls(x.sizes[-rank:], tuple(output_sizes))

    @property
    def rank(self) -> int:
        return len(self.input_sizes)

    def pooled_sizes(self, x: View) -> Shape:
        return x.sizes[: -self.rank] + self.output_sizes

    @property
    def unrolled(self) -> tuple[Slide, ...]:
        """Small windows are constants of the program, so that all their loads are in flight at once."""
        is_small = all(
            max(slide.size, slide.stride) <= LONGEST_UNROLLED and slide.dilation == 1 for slide in self.slides
        )
        return self.slides if is_small else ()

    @property
    def are_inside(self) -> bool:
        """Whether they slide, and none reaches past an edge."""
        return bool(self.slides) and all(
            not slide.padding and (count - 1) * slide.stride + slide.extent <= length
            for slide, length, count in zip(self.slides, self.input_sizes, self.output_sizes, strict=True)
        )

    @property
    def most_inputs(self) -> int:
        """About how many inputs a window holds at most."""
        if self.slides:
            return math.prod(slide.size for slide in self.slides)
        return math.prod(map(ceil_div, self.input_sizes, (max(size, 1) for size in self.output_sizes)))

    @property
    def most_outputs(self) -> int:
        """About how many windows hold one input at most."""
        if self.slides:
            return math.prod(ceil_div(slide.size, slide.stride) for slide in self.slides)
        return math.prod(map(ceil_div, self.output_sizes, self.input_sizes))

    @property
    def arguments(self) -> dict[str, Any]:
        """What windows.cl reads."""
        pairs = zip(self.input_sizes, self.output_sizes, strict=True)
        return {
            "input_sizes": tuple(map(Divisor, self.input_sizes)),
            "output_sizes": tuple(map(Divisor, self.output_sizes)),
            "window": tuple(slide.size for slide in self.slides) or None,
            "step": tuple(Divisor(slide.stride) for slide in self.slides) or None,
            "padding": tuple(slide.padding for slide in self.slides) or None,
            "dilation": tuple(slide.dilation for slide in self.slides) or None,
            # Adaptive bounds multiply the sizes, so the product decides how wide index_t must be.
            "reach": None if self.slides else max((before + 1) * (after + 1) for before, after in pairs),
        }
