"""Gives attention its shared keys and values as they are, where a model repeats each for its group of queries."""

import torch
from torch.fx import Graph, Node

from torch_ocl.compile.products import nodes
from torch_ocl.compile.products.nodes import aten, source, texts, value

_REPEAT = (aten.reshape.default, aten.clone.default, aten.expand.default, aten.unsqueeze.default)  # last step first


def undo_repeats(graph: Graph) -> None:
    attention = aten._scaled_dot_product_fused_attention_overrideable.default
    for node in graph.find_nodes(op="call_function", target=attention):
        repeated = [operand for operand in node.args[1:3] if isinstance(operand, Node)]
        keys, values = map(_unrepeated, repeated)
        if keys and values and texts(value(keys).shape[:3]) == texts(value(values).shape[:3]):
            node.update_arg(1, keys)
            node.update_arg(2, values)
            for unused in dict.fromkeys(repeated):
                if not unused.users:
                    nodes.erase(unused)


def _unrepeated(node: Node) -> Node | None:
    """The x of `x[:, :, None].expand(batch, heads, group, length, width).reshape(batch, -1, length, width)`."""
    steps = [node]
    for op in _REPEAT:
        if steps[-1].target is not op:
            return None
        steps.append(source(steps[-1]))
    repeated, _, expanded, unsqueezed, shared = (value(step) for step in steps)
    if shared.device.type != "ocl" or shared.ndim != 4 or expanded.ndim != 5 or steps[3].args[1] not in (2, -3):
        return None
    is_group_added = _sizes_but(expanded, 2) == _sizes_but(unsqueezed, 2)
    return steps[-1] if is_group_added and _sizes_but(repeated, 1) == _sizes_but(shared, 1) else None


def _sizes_but(tensor: torch.Tensor, dim: int) -> tuple[str, ...]:
    return texts((*tensor.shape[:dim], *tensor.shape[dim + 1 :]))
