"""Hands attention its operands without copies."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from torch_ocl.compile import redrawing  # noqa: F401 - it defines ocl::attention
from torch_ocl.compile.flex import ops as flex
from torch_ocl.compile.layouts import ask_for
from torch_ocl.runtime.torch_internals import OpOverload

# Each op, and the place of its mask. The tensors with rows come before it.
_MASKS = {
    torch.ops.aten._scaled_dot_product_fused_attention_overrideable.default: 3,
    torch.ops.aten._scaled_dot_product_fused_attention_overrideable_backward.default: 4,
    torch.ops.ocl.attention.default: 3,
    flex.forward_op: 3,
    flex.backward_op: 4,
}


def prepare(graph: Graph) -> None:
    known: dict[Any, Node] = {}
    for node in [node for node in graph.nodes if node.target in _MASKS]:
        place = _MASKS[node.target]
        if node.args[0].meta["val"].device.type != "ocl":
            continue
        if len(node.args) > place and node.args[place] is not None:
            node.update_arg(place, _first_equal(node.args[place], known, depth=10))
        keep_layouts(node, place)
    for node in reversed(graph.nodes):
        if node in known and not node.users:
            graph.erase_node(node)


def keep_layouts(node: Node, count: int) -> None:
    """Has its first operands computed in eager's layout. The results follow it, so undoing a transpose stays free."""
    operands: Any = node.args[:count]
    ask_for(node, {place: _stride_order(operand.meta["val"]) for place, operand in enumerate(operands)})


def _stride_order(tensor: torch.Tensor) -> list[int]:
    """Each dimension's rank, from the innermost, which is always the last."""
    outer = sorted((2, 1, 0), key=tensor.stride)
    return [*(1 + outer.index(dim) for dim in range(3)), 0]


def _first_equal(node: Node, known: dict[Any, Node], depth: int) -> Node:
    """Every layer slices a shared mask and turns it into floats. The first layer's result serves them all."""
    op = node.target
    if node in known or not depth or not isinstance(op, OpOverload) or op.namespace not in ("aten", "prims"):
        return known.get(node, node)
    if node.is_impure() or torch.Tag.nondeterministic_seeded in op.tags or "empty" in op.name():
        return node
    inputs = map_arg((node.args, node.kwargs), lambda given: _first_equal(given, known, depth - 1))
    known[node] = known.setdefault((op, repr(inputs)), node)
    return known[node]
