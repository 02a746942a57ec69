"""Puts small pointwise kernels that do not depend on each other in one launch, since a launch is all that they cost.

Inductor joins only loops of one size that share data. Here a shorter loop runs in the first rows of the longest.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

import sympy

from torch_ocl.compile.inductor import CustomSchedulerPass, V
from torch_ocl.compile.scheduling import MOST_TENSORS

MOST_ELEMENTS = 1 << 16  # that a GPU moves in less time than a launch takes


class Combining(CustomSchedulerPass):
    def uuid(self) -> Any:
        return "combining"  # preparation.py's covers this source

    def __call__(self, nodes: list[Any]) -> list[Any]:
        """The nodes come in an order in which they can run."""
        alike: dict[Hashable, list[Any]] = defaultdict(list)
        for node, level in _levels(nodes).items():
            if _is_small(node):
                stream = getattr(node.scheduler, "node_to_stream", {}).get(node)
                alike[level, node.get_device(), stream].append(node)
        places = {node: place for place, node in enumerate(nodes)}
        for combined, *others in (batch for independent in alike.values() for batch in _batches(independent)):
            for other in others:
                last = max(places.pop(combined), places.pop(other))
                combined = combined.scheduler.fuse_two_nodes(combined, other, {combined, other})
                places[combined] = last
        if len(places) == len(nodes):
            return nodes
        return nodes[0].scheduler.topological_sort_schedule(sorted(places, key=places.__getitem__))


def _levels(nodes: list[Any]) -> dict[Any, int]:
    """The longest path to each node, so that those of one level are independent. All that lead nowhere come last."""
    writers = {name: node for node in nodes for name in node.get_buffer_names()}
    levels: dict[Any, int] = {}
    needed = set()
    for node in nodes:
        earlier = {writers[use.name] for use in node.unmet_dependencies if use.name in writers} - {node}
        levels[node] = 1 + max((levels[other] for other in earlier), default=0)
        needed |= earlier
    return {node: level if node in needed else len(nodes) for node, level in levels.items()}


def _is_small(node: Any) -> bool:
    """It may run later than planned, so it must keep no large temporary alive."""
    members = node.get_nodes()
    if node.is_extern() or node.is_reduction() or not all(hasattr(member, "_body") for member in members):
        return False
    read = {use.name for use in node.read_writes.reads} - V.graph.graph_inputs.keys() - V.graph.constants.keys()
    changed = node.scheduler.mutation_real_name
    counts = [node.group[1][0], *(V.graph.get_numel(name) for name in read if name not in changed)]
    is_small = all(sympy.sympify(count).is_Integer and 0 < count <= MOST_ELEMENTS for count in counts)
    return is_small and node.get_device().type == "ocl"


def _batches(nodes: list[Any]) -> Iterator[list[Any]]:
    """In each, the first is the longest, and the others' lengths divide its own."""
    pending = sorted(nodes, key=lambda node: -node.group[1][0])
    while pending:
        batch: list[Any] = []
        names: set[str] = set()
        for node in pending:
            more = names | set(node.used_buffer_names())
            if not batch or len(more) <= MOST_TENSORS and batch[0].group[1][0] % node.group[1][0] == 0:
                batch.append(node)
                names = more
        pending = [node for node in pending if node not in batch]
        yield batch
