"""A table of the blocks of scores that a mask hides or leaves alone, and the lists of tiles that follow from it."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.attention.tiling import Tiling
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import ceil_div

SKIPPED, PARTIAL, FULL = range(3)  # a block's states; the mask is asked only in a partial one
MASK_STEP = 64  # the side of a block, for a mask that is a tensor


@dataclass(frozen=True)
class BlockTable:
    states: View  # by batch, head, block of queries and block of keys
    query_step: int
    key_step: int

    @classmethod
    def of_mask(cls, p: Builder, mask: View) -> "BlockTable":
        """The mask is added to the scores, and all heads share it."""
        batch, _, queries, keys = mask.sizes
        sizes = batch if mask.strides[0] else 1, 1, ceil_div(queries, MASK_STEP), ceil_div(keys, MASK_STEP)

        def classify() -> View:
            rows = queries if mask.strides[2] else 1
            states = p.empty((sizes[0], 1, ceil_div(rows, MASK_STEP), sizes[3]), torch.uint8)
            width = math.gcd(8, keys, mask.strides[0], mask.strides[2], max(mask.alignment // mask.dtype.itemsize, 1))
            p.launch(
                Kernel("attention/attention_mask_states.cl", step=MASK_STEP, width=width),
                [states.numel],
                [p.device.group_size if p.device.is_gpu else 1],
                out=states,
                mask=mask,
                batch_stride=mask.strides[0],
                row_stride=mask.strides[2],
                rows=rows,
                keys=keys,
                row_blocks=Divisor(states.sizes[2]),
                key_blocks=Divisor(sizes[3]),
            )
            return states.expand(sizes)

        return cls(p.derive(mask, "block states", classify), MASK_STEP, MASK_STEP)

    def arguments(self) -> dict[str, Any]:
        """For a kernel that looks blocks up."""
        steps = {"query_step": Divisor(self.query_step), "key_step": Divisor(self.key_step)}
        return {"states": self.states, "states_strides": self.states.strides} | steps | self._outer_sizes()

    def is_straddled(self, role: str, tiling: Tiling) -> bool:
        outer_step, inner_step = _outer_first(role, self.query_step, self.key_step)
        return bool(outer_step % tiling.block or inner_step % tiling.tile)

    def visits(self, p: Builder, role: str, tiling: Tiling, queries: int, keys: int) -> dict[str, Any]:
        """The arguments that visits.cl needs."""
        states = self.states.transpose(2, 3) if role == "key_gradient" else self.states
        outer, inner = _outer_first(role, queries, keys)
        outer_step, inner_step = _outer_first(role, self.query_step, self.key_step)
        blocks, tiles = ceil_div(outer, tiling.block), ceil_div(inner, tiling.tile)

        def list_visits() -> View:
            visits = p.empty((*states.sizes[:2], blocks, tiles), torch.int32)
            p.launch_each(
                Kernel("attention/attention_visits.cl"),
                visits.numel // tiles,
                writes=["visits"],
                visits=visits,
                states=states,
                states_strides=states.strides,
                state_heads=Divisor(states.sizes[1]),
                blocks=Divisor(blocks),
                tiles=tiles,
                block_size=tiling.block,
                tile_size=tiling.tile,
                outer_length=outer,
                inner_length=inner,
                outer_step=Divisor(outer_step),
                inner_step=Divisor(inner_step),
            )
            return visits

        visits = p.derive(self.states, (role, tiling.block, tiling.tile), list_visits)
        return {"visits": visits, "tiles": tiles} | self._outer_sizes()

    def _outer_sizes(self) -> dict[str, Any]:
        return {"state_batches": Divisor(self.states.sizes[0]), "state_heads": Divisor(self.states.sizes[1])}


def _outer_first(role: str, of_queries: int, of_keys: int) -> tuple[int, int]:
    return (of_keys, of_queries) if role == "key_gradient" else (of_queries, of_keys)
