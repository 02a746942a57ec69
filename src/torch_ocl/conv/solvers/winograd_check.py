"""What keeps Winograd within the bound of `highest`: a tile of results that may miss it is computed as plain sums.

Three more points of the spectrum tell which tiles those are. A few are repaired one by one. Where there are more, a
plain solver does all the work, and a sample usually shows that before any is wasted.
"""

from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.conv.solvers.conditional import Tally
from torch_ocl.conv.solvers.winograd_tiling import Tiling
from torch_ocl.plan import Builder, Kernel, View
from torch_ocl.plan.capabilities import LONGEST_LAUNCH_SECONDS
from torch_ocl.plan.layout import ceil_div

REPAIR_COST = 32  # a repair takes about this many times a plain solver's time for the tile
MOST_SAMPLES, TILES_FOR_A_SAMPLE = 64, 1024
REPAIR_ITEMS, GROUPS_FOR_EACH_UNIT = 64, 16


@dataclass(frozen=True)
class Check:
    windows: Tiling
    source: View
    weight: View  # of sizes (the source's channels, the target's, 3, 3)
    target: View
    is_turned: bool  # the filters are to be turned about

    @property
    def most_repairs(self) -> int:
        return ceil_div(self.windows.items(self.target), REPAIR_COST)

    def sample(self, p: Builder, tally: Tally) -> None:
        """Puts the tally over its limit if too many tiles look doubtful. It counts them in the word after the tally."""
        tiles = self.windows.items(self.target)
        samples = min(MOST_SAMPLES, tiles // TILES_FOR_A_SAMPLE)
        arguments = {"tiles": tiles, "sample_limit": ceil_div(samples, REPAIR_COST), "doubts": None}
        self._launch(
            p, range(samples), p.device.group_size, "tally", tally=tally.count, tally_limit=tally.limit, **arguments
        )

    def empty_list(self, p: Builder) -> View:
        return p.empty((self.most_repairs,), torch.int32)

    def repair(self, p: Builder, doubts: View, bias: View | None, plain_seconds: float) -> None:
        """To be launched within the tally's limit, where repairs take at most about a plain solver's time."""
        step = ceil_div(self.most_repairs, 1 + int(2 * plain_seconds / LONGEST_LAUNCH_SECONDS))
        items = min(REPAIR_ITEMS, p.device.group_size)
        for first in range(0, self.most_repairs, step):
            self._launch(p, range(first, first + step), items, "target", target=self.target, doubts=doubts, bias=bias)

    def _launch(self, p: Builder, numbers: range, items: int, written: str, **arguments: Any) -> None:
        constants = {"channels_inside": self.windows.channels_inside, "is_turned": self.is_turned}
        p.launch(
            Kernel("conv/solvers/winograd_check.cl", **constants),
            [min(len(numbers), GROUPS_FOR_EACH_UNIT * p.device.multiprocessors)],
            [items],
            writes=[written],
            first=numbers.start,
            end=numbers.stop,
            source=self.source,
            source_sizes=self.source.sizes,
            source_strides=self.source.strides,
            weight=self.weight,
            weight_strides=self.weight.strides,
            target_sizes=self.target.sizes,
            target_strides=self.target.strides,
            **self.windows.placement(self.target),
            **arguments,
        )
