"""The forward pass for a few queries, as in generating text."""

from typing import Any

import torch

from torch_ocl.attention.flex import Flex
from torch_ocl.attention.problem import Attention
from torch_ocl.attention.tiling import padded_head
from torch_ocl.gemm.precision import must_split
from torch_ocl.plan import Builder, Divisor, Kernel
from torch_ocl.plan.layout import ceil_div, round_up

MOST_QUERIES = 4
MOST_UNSHARED = 1 << 15  # key elements that one work-group reads sooner than a second launch would start
KEY_STEP = 64
MOST_HEADS = 4  # that share one reading of the keys and values
_LOCAL_BYTES_PER_HEAD = 10 << 10
_RESULTS = ("out", "logsumexp", "remainder", "peaks")


def applies(p: Builder, problem: Attention) -> bool:
    return problem.queries <= MOST_QUERIES and not must_split(p.settings, problem.dtype)


def launch(
    p: Builder,
    problem: Attention,
    scale: float,
    inputs: dict[str, Any],
    results: dict[str, Any],
    flex: Flex | None = None,
) -> None:
    """One launch, unless few rows meet many keys: then each row's keys go in parts, and a second launch joins them."""
    rows, head = problem.batch * problem.heads * problem.queries, padded_head(problem, 32)
    is_long = p.device.is_gpu and problem.keys * head > MOST_UNSHARED
    sharing = problem.heads // problem.key_heads
    groups = ceil_div(sharing, 1 if flex else _most_heads(p, rows, is_long))  # for each key head
    heads, wholes = ceil_div(sharing, groups), rows // sharing * groups
    resident = (2 if heads > 2 else 4) * p.device.multiprocessors  # further parts would only wait their turn
    wanted_parts = max(resident // wholes, 1) if is_long else 1
    span = round_up(ceil_div(problem.keys, wanted_parts), KEY_STEP)
    parts = ceil_div(problem.keys, span)
    shape = {"queries": Divisor(problem.queries), "parts": Divisor(parts)}
    partial = None
    if parts > 1:
        partial = {
            "part_sums": p.empty((rows, parts, results["out_width"]), torch.float32),
            "part_peaks": p.empty((rows, parts), torch.float32),
            "part_totals": p.empty((rows, parts), torch.float32),
        }
    constants, flexing = flex.for_decoding() if flex else ({}, {})
    constants |= {"head": head, "is_causal": problem.is_causal, "is_partial": parts > 1}
    p.launch(
        Kernel("attention/attention_decoding.cl", HEADS=heads, **constants),
        [wholes * parts],
        [p.device.group_size if p.device.is_gpu else 1],
        writes=partial or _RESULTS,
        sharing=sharing,
        groups=Divisor(groups),
        key_heads=Divisor(problem.key_heads),
        keys=problem.keys,
        span=span,
        scale=scale,
        **shape,
        **inputs,
        **flexing,
        **(partial or results),
    )
    if partial:
        width = results["out_width"]
        kernel = Kernel("attention/attention_join.cl")
        shape |= {"heads": Divisor(problem.heads), "width": Divisor(width)}
        p.launch_each(kernel, rows * width, writes=_RESULTS, **shape, **partial, **results)


def _most_heads(p: Builder, rows: int, is_long: bool) -> int:
    """Heads share a work-group only while enough groups are left to fill the device."""
    if not is_long and rows < MOST_HEADS * p.device.multiprocessors:
        return 1
    fitting = min(p.device.local_memory // _LOCAL_BYTES_PER_HEAD, ceil_div(p.device.registers, 64))
    return max(min(MOST_HEADS, fitting), 1)
