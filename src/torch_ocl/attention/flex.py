"""What flex_attention adds to the kernels: the user's functions, and a table of the blocks that need them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from torch_ocl.attention.tiling import Tiling
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import ceil_div

SKIPPED, PARTIAL, FULL = range(3)  # a block's states; mask_mod is asked only in a partial one

Additions = tuple[dict[str, Any], dict[str, Any]]  # a kernel's further constants and arguments


class Statements(NamedTuple):
    """Each may be empty. They read `batch`, `head`, QUERY_INDEX and KEY_INDEX."""

    header: str  # a template of the functions that they call
    mask: str  # sets `is_allowed`, for one `lane`
    score: str  # sets `result` from `score`, which are of the type `real`
    gradient: str  # sets `result` from `score` and `gradient`
    failures: tuple[str, ...]  # the arguments to raise, each where the statements have set `has_` and its name
    clamps: bool  # they must not see an index beyond the last query or key


@dataclass(frozen=True)
class Flex:
    print: Callable[[int], Additions]  # given the lanes of a `real`; the constant `flex` holds its Statements
    states: View | None  # by batch, head, block of queries and block of keys. Without it, all are partial.
    query_step: int
    key_step: int

    def for_decoding(self) -> Additions:
        constants, arguments = self.print(1)
        return constants, arguments | self._table()

    def for_blocks(self, p: Builder, role: str, tiling: Tiling, queries: int, keys: int) -> Additions:
        constants, arguments = self.print(8 if tiling.backend == "vectors" else 1)
        if self.states is None:
            return constants, arguments
        sides = [(queries, self.query_step), (keys, self.key_step)]
        states = self.states.transpose(2, 3) if role == "key_gradient" else self.states
        (outer, outer_step), (inner, inner_step) = reversed(sides) if role == "key_gradient" else sides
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
        straddles = bool(outer_step % tiling.block or inner_step % tiling.tile)
        return constants | {"straddles": straddles}, arguments | self._table() | {"visits": visits, "tiles": tiles}

    def _table(self) -> dict[str, Any]:
        if self.states is None:
            return {}
        return {
            "states": self.states,
            "states_strides": self.states.strides,
            "state_batches": Divisor(self.states.sizes[0]),
            "state_heads": Divisor(self.states.sizes[1]),
            "query_step": Divisor(self.query_step),
            "key_step": Divisor(self.key_step),
        }
