"""Pads the rows of a computed operand to whole chunks, which matrix units would otherwise have each product copy it to.

The usual one is the gradient of a language model's logits, since few vocabularies are multiples of eight.
"""

import torch
from torch.fx import Graph, Node

from torch_ocl.compile.products import nodes
from torch_ocl.compile.products.nodes import RESHAPES, aten, source, value
from torch_ocl.gemm.loaders.split import CHUNK

SHORTEST_ROW = 1024


def pad_operands(graph: Graph) -> None:
    """Before the graph is prepared, so that the padding is fused as any other."""
    for node in list(graph.nodes):
        products = _products_of(node)
        if not products or not _is_ragged(node):
            continue
        length, first = value(node).shape[1], min(node.users)
        extra = -length % CHUNK
        padded = nodes.insert(first, aten.constant_pad_nd.default, node, [0, extra], 0)
        for product in products:
            a, b = product.all_input_nodes
            if a is node:
                longer = nodes.insert(product, aten.constant_pad_nd.default, b, [0, 0, 0, extra], 0)
                new = nodes.insert(product, aten.mm.default, padded, longer)
            else:
                transposed = nodes.insert(product, aten.permute.default, padded, [1, 0])
                taller = nodes.insert(product, aten.mm.default, transposed, b)
                new = nodes.insert(product, aten.slice.Tensor, taller, 0, 0, length)
            nodes.replace(product, new)


def _products_of(node: Node) -> list[Node]:
    """Those whose first operand it is, transposed or not. None if it has another use."""
    found = []
    for user in node.users:
        is_transpose = user.target is aten.permute.default and user.args[1] == [1, 0]
        for product in user.users if is_transpose else [user]:
            is_product = product.target is aten.mm.default and nodes.is_ours(product)
            if not is_product or product.args[0] not in (node, user) or product.args[1] in (node, *node.users):
                return []
            found.append(product)
    return found


def _is_ragged(node: Node) -> bool:
    tensor, origin = value(node), node
    while origin.target in RESHAPES:
        origin = source(origin)
    is_computed = origin.target is nodes.CAST or torch.Tag.pointwise in getattr(origin.target, "tags", ())
    length = tensor.shape[1]
    is_long = isinstance(length, int) and length >= SHORTEST_ROW
    is_dense = isinstance(tensor.stride(1), int) and tensor.stride(1) == 1
    return is_computed and is_long and is_dense and length % CHUNK != 0 and tensor.dtype.itemsize == 2
