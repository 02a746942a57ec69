"""Has a 16-bit product store its float32 sums where it would only be cast, as a weight's gradient is."""

import torch
from torch.fx import Graph, Node

from torch_ocl.compile.products import nodes
from torch_ocl.compile.products.nodes import RESHAPES, aten, value
from torch_ocl.compile.products.ops import WIDE_PRODUCT


def widen_results(graph: Graph) -> None:
    for product in list(graph.find_nodes(op="call_function", target=aten.mm.default)):
        if not nodes.is_ours(product) or value(product).dtype.itemsize != 2:
            continue
        *views, cast = _views_and_reader(product)
        if cast.target is not nodes.CAST or value(cast).dtype != torch.float32:
            continue
        if not all(map(nodes.is_opaque, nodes.readers(cast))):  # the cast would join a reader's kernel for free
            continue
        wide = nodes.insert(product, WIDE_PRODUCT, *product.args, result=value(product).float())
        for view in views:
            wide = nodes.insert(view, view.target, wide, *view.args[1:])
        nodes.replace(cast, wide)


def _views_and_reader(node: Node) -> list[Node]:
    """The line of its only users, up to the first that is neither a reshape nor a permute."""
    line = []
    while len(node.users) == 1:
        (node,) = node.users
        line.append(node)
        if node.target not in (*RESHAPES, aten.permute.default):
            return line
    return [*line, node]
