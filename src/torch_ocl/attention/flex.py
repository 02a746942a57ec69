"""What flex_attention adds to the kernels: the user's functions, and a table of the blocks that need them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch_ocl.attention.block_table import BlockTable
from torch_ocl.attention.tiling import Tiling
from torch_ocl.plan import Builder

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
    table: BlockTable | None  # without it, all blocks are partial

    def for_decoding(self) -> Additions:
        constants, arguments = self.print(1)
        return constants, arguments | (self.table.arguments() if self.table else {})

    def for_blocks(self, p: Builder, role: str, tiling: Tiling, queries: int, keys: int) -> Additions:
        constants, arguments = self.print(8 if tiling.backend == "vectors" else 1)
        if self.table is None:
            return constants, arguments
        arguments = arguments | self.table.arguments() | self.table.visits(p, role, tiling, queries, keys)
        return constants | {"straddles": self.table.is_straddled(role, tiling)}, arguments
