"""Launches the kernels that blocks.cl describes."""

from typing import Any

import torch

from torch_ocl.attention.block_table import BlockTable
from torch_ocl.attention.dropout import kept_scale
from torch_ocl.attention.flex import Flex
from torch_ocl.attention.tiling import Tiling
from torch_ocl.attention.tunable import Problem
from torch_ocl.gemm import precision
from torch_ocl.gemm.backends.units import unit_dtype
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.capabilities import LONGEST_LAUNCH_SECONDS
from torch_ocl.plan.layout import ceil_div, round_up

SECTION_BYTES = 12 << 20  # of inner rows in use at once, to stay in a GPU's cache
_WRITES = {
    "forward": ("out", "logsumexp", "remainder", "peaks"),
    "query_gradient": ("grad_query", "grad_bias", "expected"),
    "key_gradient": ("grad_key", "grad_value"),
}


def launch_blocks(
    p: Builder,
    problem: Problem,
    tiling: Tiling,
    scale: float,
    dropout: float,
    flex: Flex | None = None,
    table: BlockTable | None = None,
    **arguments: Any,
) -> None:
    role, sharing = problem.role, problem.heads // problem.key_heads
    if role == "key_gradient":
        outer_heads, outer, inner = problem.key_heads, problem.keys, problem.queries * sharing
    else:
        outer_heads, outer, inner = problem.heads, problem.queries, problem.keys
    constants, flexing = flex.for_blocks(p, role, tiling, problem.queries, problem.keys) if flex else ({}, {})
    if table:
        arguments |= table.visits(p, role, tiling, problem.queries, problem.keys)
    kernel = Kernel(
        f"attention/attention_{role}.cl",
        tiling=tiling,
        UNIT_DTYPE=unit_dtype(problem.dtype) if tiling.backend == "matrix" else None,
        passes=precision.passes(tiling.planes),
        is_causal=problem.is_causal,
        fills_head=round_up(min(problem.head_size, problem.value_size), 8) == tiling.head,
        defers_scale=_defers_scale(problem, tiling, scale),
        **constants,
    )
    blocks, all_heads = ceil_div(outer, tiling.block), problem.batch * outer_heads
    head_bytes = 2 * inner * tiling.head * (2 * tiling.planes or problem.dtype.itemsize)
    most = SECTION_BYTES // head_bytes if p.device.is_gpu else 1
    section = next(count for count in range(min(max(most, 1), all_heads), 0, -1) if all_heads % count == 0)
    arguments |= flexing | {
        "section": Divisor(section),
        "blocks": Divisor(blocks),
        "outer_heads": Divisor(outer_heads),
        "sharing": Divisor(sharing),
        "bias_has_pairs": int(_has_pairs(arguments["bias"])),
        "heads": problem.heads,
        "queries": problem.queries,
        "keys": problem.keys,
        "scale": scale,
        "dropout": dropout,
        "kept_scale": kept_scale(dropout),
    }
    groups, step = all_heads * blocks, _groups_per_launch(p, tiling, inner)
    for first in range(0, groups, step):
        p.launch(
            kernel, [min(step, groups - first)], [tiling.items], writes=_WRITES[role], first_group=first, **arguments
        )


def _has_pairs(bias: View | None) -> bool:
    """Whether every even key and the next can be read as one."""
    if bias is None:
        return False
    return bias.alignment >= 2 * bias.dtype.itemsize and all(stride % 2 == 0 for stride in bias.strides[:3])


def _defers_scale(problem: Problem, tiling: Tiling, scale: float) -> bool:
    """Scaling inside the exponential saves two instructions a score, and costs accuracy that only fp32 would miss."""
    is_rough = problem.dtype != torch.float32 and tiling.backend == "matrix"
    return is_rough and not problem.has_bias and scale > 0


def _groups_per_launch(p: Builder, tiling: Tiling, inner: int) -> int:
    """Few enough for a display's watchdog, if each multiprocessor reaches only an eighth of a good rate.

    It takes up to four groups to keep one busy, so it gets those as long as a good rate would finish them in time.
    """
    rounds = LONGEST_LAUNCH_SECONDS * p.device.cycles_per_second / (4 * tiling.block * inner * tiling.head)
    good_rate = p.device.matrix_rate if tiling.backend == "matrix" else 64
    return p.device.multiprocessors * max(4 * int(good_rate / 32 * rounds), min(4, int(good_rate * rounds)), 1)
