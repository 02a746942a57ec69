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
MOST_UNSHARED = 1 << 16  # key elements that one work-group reads sooner than a second launch would start
KEY_STEP = 256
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
    span = round_up(ceil_div(problem.keys, ceil_div(4 * p.device.multiprocessors, rows) if is_long else 1), KEY_STEP)
    parts = ceil_div(problem.keys, span)
    shape = {"heads": Divisor(problem.heads), "queries": Divisor(problem.queries), "parts": Divisor(parts)}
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
        Kernel("attention/attention_decoding.cl", **constants),
        [rows * parts],
        [p.device.group_size if p.device.is_gpu else 1],
        writes=partial or _RESULTS,
        sharing=Divisor(problem.heads // problem.key_heads),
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
        p.launch_each(kernel, rows * width, writes=_RESULTS, width=Divisor(width), **shape, **partial, **results)
