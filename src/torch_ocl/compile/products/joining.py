"""Makes one op of the products that share an input of few rows, as those for queries, keys and values do."""

import operator
from collections import defaultdict
from collections.abc import Hashable

import torch
from torch.fx import Node

from torch_ocl.compile.products import nodes
from torch_ocl.compile.products.nodes import Product
from torch_ocl.compile.products.ops import JOINED_PRODUCTS


def join_products(graph: torch.fx.Graph) -> None:
    groups: dict[Hashable, dict[Node, Product]] = defaultdict(dict)
    for node in graph.nodes:
        if (product := Product.of(node)) and product.may_be_joined:
            group = groups[nodes.identity(product.a), product.addend is None]
            first = next(iter(group), node)
            if all(_can_precede(x, first) for x in _weights(product)) and not nodes.has_writes_between(first, node):
                group[node] = product
    for group in groups.values():
        if len(group) > 1:
            _join(list(group))


def _join(members: list[Node]) -> None:
    first, products = members[0], list(filter(None, map(Product.of, members)))
    for product in products:
        for operand in _weights(product):
            _move_before(operand, first)
    weights, addends = [product.b for product in products], [product.addend for product in products if product.addend]
    joined = nodes.insert(first, JOINED_PRODUCTS, products[0].a, weights, addends, result=[*map(nodes.value, members)])
    items = [nodes.insert(first, operator.getitem, joined, place) for place in range(len(members))]
    for member, item in zip(members, items, strict=True):
        nodes.replace(member, item)


def _weights(product: Product) -> list[Node]:
    return [product.b, product.addend] if product.addend else [product.b]


def _can_precede(node: Node, place: Node) -> bool:
    is_movable = node.op == "get_attr" or node.target is nodes.CAST or nodes.is_view(node)
    return node < place or is_movable and all(_can_precede(operand, place) for operand in node.all_input_nodes)


def _move_before(node: Node, place: Node) -> None:
    if node > place:
        for operand in node.all_input_nodes:
            _move_before(operand, place)
        place.prepend(node)
