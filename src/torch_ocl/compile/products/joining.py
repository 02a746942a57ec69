"""Makes one op of the products that share an input of few rows, as those for queries, keys and values do."""

import operator
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import Node

from torch_ocl.compile.products import nodes
from torch_ocl.compile.products.nodes import PackedProduct, product_of
from torch_ocl.compile.products.ops import JOINED_PRODUCTS
from torch_ocl.compile.products.packed_ops import JOINED_PACKED_LINEARS
from torch_ocl.ops.packed.definitions import LINEAR


def join_products(graph: torch.fx.Graph) -> None:
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if (product := product_of(node)) and product.may_be_joined:
            group = groups[node.target is LINEAR, nodes.identity(product.a), product.addend is None]
            first = next(iter(group), node)
            if all(_can_precede(x, first) for x in product.weights) and not nodes.has_writes_between(first, node):
                group.append(node)
    for group in groups.values():
        if len(group) > 1:
            _join(group)


def _join(members: list[Node]) -> None:
    first, products = members[0], list(filter(None, map(product_of, members)))
    for product in products:
        for operand in product.weights:
            _move_before(operand, first)
    joined = nodes.insert(first, *_call(products), result=[*map(nodes.value, members)])
    items = [nodes.insert(first, operator.getitem, joined, place) for place in range(len(members))]
    for member, item in zip(members, items, strict=True):
        nodes.replace(member, item)


def _call(products: list[Any]) -> tuple[Any, ...]:
    a, addends = products[0].a, [product.addend for product in products if product.addend]
    if not isinstance(products[0], PackedProduct):
        return JOINED_PRODUCTS, a, [product.b for product in products], addends
    blocks, formats = [product.blocks for product in products], " ".join(product.format for product in products)
    chained = ([x for product in products for x in getattr(product, name)] for name in ("shape", "sides", "scalars"))
    return JOINED_PACKED_LINEARS, a, addends, blocks, formats, *chained


def _can_precede(node: Node, place: Node) -> bool:
    is_movable = node.op == "get_attr" or node.target is nodes.CAST or nodes.is_view(node)
    return node < place or is_movable and all(_can_precede(operand, place) for operand in node.all_input_nodes)


def _move_before(node: Node, place: Node) -> None:
    if node > place:
        for operand in node.all_input_nodes:
            _move_before(operand, place)
        place.prepend(node)
