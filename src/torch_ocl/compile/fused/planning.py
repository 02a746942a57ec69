"""Plans a fused kernel: one launch, or more where work-groups share a row."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch

from torch_ocl.compile.fused import schedule
from torch_ocl.compile.fused.dataflow import Fold, Graph, Node, needed
from torch_ocl.compile.fused.kernel import print_kernel
from torch_ocl.compile.fused.schedule import Loops
from torch_ocl.kernels.reduction.reducers import Reducer, declare_other
from torch_ocl.plan import Builder, Divisor
from torch_ocl.plan.capabilities import FITTED_LANES, LONGEST_LAUNCH_SECONDS
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div

CYCLES_PER_NODE = 16  # a generous mean of additions, divisions and exponentials


def plan(p: Builder, graph: Graph, sinks: Sequence[Node], reduced: Sequence[int]) -> None:
    if not sinks:
        return
    loops = schedule.choose(p.device, graph, sinks, reduced)
    if loops.schedule.splits > 1 and any(sink.stage for sink in sinks):
        _plan_in_parts(p, graph, sinks, reduced, loops)
    else:
        _launch(p, sinks, loops)


def _plan_in_parts(p: Builder, graph: Graph, sinks: Sequence[Node], reduced: Sequence[int], loops: Loops) -> None:
    """Each split stores its states. A second launch merges them, and does the rows' own work. The rest follows."""

    def is_known_early(node: Node) -> bool:
        return node.stage <= 1 and not node.dims & loops.looped_dims

    def is_handed_on(node: Node) -> bool:
        return is_known_early(node) and node.dtype is not None and node.kind not in ("constant", "number")

    first = schedule.passes(sinks, loops.looped_dims)[0]
    reductions = [node for node in first if node.kind == "reduce"]
    rest = [sink for sink in sinks if sink not in first and not is_known_early(sink)]
    splits = loops.schedule.splits
    row = graph.flat([dim for axis in loops.fixed for dim in axis.dims])
    split_dim = graph.add_dimension(splits)
    written = graph.affine([(row, splits), (graph.node("split", None, bounds=(0, splits - 1)), 1)])
    read = graph.affine([(row, splits), (graph.flat([split_dim]), 1)])

    fields = [
        graph.node("field", node.detail.compute, node, detail=field.name)
        for node in reductions
        for field in node.detail.reducer.fields
    ]
    stores, partials = _pass_through_memory(p, graph, fields, written, read, loops.rows * splits)
    _launch(p, [*stores, *(node for node in first if node.kind != "reduce")], loops)

    merged = {
        node: graph.node(
            "reduce",
            None,
            *(partials[field] for field in fields if field.operands[0] is node),
            detail=_merging(node.detail),
        )
        for node in reductions
    }
    handed_on = [node for node in needed(rest, stop=is_handed_on) if is_handed_on(node)]
    stores, loads = _pass_through_memory(p, graph, handed_on, row, row, loops.rows)
    plan(p, graph, graph.substitute([*stores, *filter(is_known_early, sinks)], merged), [split_dim])
    plan(p, graph, graph.substitute(rest, loads), reduced)


def _pass_through_memory(
    p: Builder, graph: Graph, values: Sequence[Node], written: Node, read: Node, count: int
) -> tuple[list[Node], dict[Node, Node]]:
    """Stores of the values, and a load for each. Those of one dtype share a tensor, since arguments are few."""
    by_dtype: dict[torch.dtype, list[Node]] = defaultdict(list)
    for value in values:
        by_dtype[compute_dtype(value.dtype or torch.int64)].append(value)
    stores, loads = [], {}
    for dtype, alike in by_dtype.items():
        tensor = p.empty((len(alike), count), dtype)
        for place, value in enumerate(alike):
            target, source = (graph.affine([(index, 1)], place * count) for index in (written, read))
            stores.append(graph.node("store", None, target, value, detail=tensor))
            loads[value] = graph.node("load", dtype, source, detail=tensor)
    return stores, loads


def _merging(fold: Fold) -> Fold:
    fields = fold.reducer.fields
    names = tuple(f"partial_{field.name}" for field in fields)
    take = declare_other(fields, names) + " a = merged(a, b);"
    return Fold(Reducer(fields, take, fold.reducer.merge, vectors=False), fold.compute, names)


def _launch(p: Builder, sinks: Sequence[Node], loops: Loops) -> None:
    device, shape, nodes = p.device, loops.schedule, needed(sinks)
    kernel, arguments, writes = print_kernel(device, sinks, loops)
    arguments |= {
        "fixed_sizes": tuple(Divisor(axis.size) for axis in loops.fixed[1:]) or None,
        "looped_sizes": tuple(Divisor(axis.size) for axis in loops.looped[1:]) or None,
        "rows": loops.rows,
        "length": loops.length,
        "peeling": loops.peeling or None,
        "tiles": Divisor(shape.tiles),
        "tile_size": shape.tile,
        "chunk": shape.chunk,
        "lane_bits": shape.lanes.bit_length() - 1,
        "reach": max(abs(bound) for node in nodes for bound in node.bounds),  # unused, but it makes indices wide enough
    }
    # A reduction of broadcast operands can do far more work than memory holds.
    groups = shape.tiles * shape.splits
    cycles = loops.rows * loops.length * len(nodes) * CYCLES_PER_NODE / (FITTED_LANES * device.multiprocessors)
    launches = math.ceil(cycles / device.cycles_per_second / LONGEST_LAUNCH_SECONDS) if device.is_gpu else 1
    step = ceil_div(groups, launches)
    for first in range(0, groups, step):
        p.launch(kernel, [min(step, groups - first)], [shape.local], writes=writes, first_group=first, **arguments)
