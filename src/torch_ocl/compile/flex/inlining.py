"""Traces a Python function into a graph."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

from torch_ocl.compile import decompositions
from torch_ocl.compile.inductor import enable_python_dispatcher
from torch_ocl.runtime.torch_internals import tree_flatten, tree_unflatten

_INHERITED = ("partitioner_tag", "recompute", "ac_graph_id")  # they decide whether forward or backward runs a node


def inline(node: Node, function: Callable[..., Any]) -> None:
    """Puts the ops that `function` calls in the node's place."""
    graph, owner = node.graph, node.graph.owning_module
    attributes = {
        each: operator.attrgetter(str(each.target))(owner) for each in node.all_input_nodes if each.op == "get_attr"
    }
    subgraphs = {each: found for each, found in attributes.items() if isinstance(found, GraphModule)}
    inputs, nesting = [each for each in node.all_input_nodes if each not in subgraphs], []

    def call(*values: Any) -> Any:
        known: Any = subgraphs | dict(zip(inputs, values, strict=True))
        flat, spec = tree_flatten(function(*map_arg(node.args, known.__getitem__)))
        nesting.append(spec)
        return flat

    with inputs[0].meta["val"].fake_mode, enable_python_dispatcher(), torch.autocast("ocl", enabled=False):
        traced = make_fx(call, decompositions.table())(*(each.meta["val"] for each in inputs))
    traced.graph.eliminate_dead_code()
    for constant in traced.graph.find_nodes(op="get_attr"):
        name = f"{node.name}{constant.target}"
        setattr(owner, name, getattr(traced, constant.target))
        setattr(traced, name, getattr(traced, constant.target))
        constant.target = name
    copies = dict(zip(traced.graph.find_nodes(op="placeholder"), inputs, strict=True))
    with graph.inserting_before(node):
        results = graph.graph_copy(traced.graph, copies)
    inherited = {name: value for name, value in node.meta.items() if name in _INHERITED}
    for copy in set(copies.values()) - set(inputs):
        copy.meta |= inherited
    _replace(node, tree_unflatten(list(results), nesting[0]))  # type: ignore[arg-type]
    for each in subgraphs:
        if not each.users:
            graph.erase_node(each)


def _replace(node: Node, result: Any) -> None:
    if isinstance(result, Node):
        node.replace_all_uses_with(result)
    for item in list(node.users):
        _replace(item, result[item.args[1]])
    node.graph.erase_node(node)
