"""Lets activation checkpointing run a random op again with the same numbers.

PyTorch would save and restore the generator's state on the host, which no fused kernel or replay can do. So the op is
split: a small draw, which is saved, and a function of that draw, which may be recomputed.
"""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from torch_ocl.attention import dropout
from torch_ocl.attention.problem import DTYPES
from torch_ocl.compile import lowerings
from torch_ocl.compile.fused.ops import philox_state
from torch_ocl.ops.attention import fakes, fused, unfused
from torch_ocl.ops.random.sampling import COUNTERS
from torch_ocl.plan import decomposition, planner
from torch_ocl.runtime.torch_internals import tree_leaves, tree_map_only

aten = torch.ops.aten

_library = torch.library.Library("ocl", "FRAGMENT")
_library.define("dropout(Tensor x, float chance, Tensor state) -> (Tensor, Tensor)")  # only ever lowered
_library.impl("dropout", lambda x, *_: (torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)), "Meta")

_library.define(
    "attention_draws(Tensor like, SymInt[] rows, SymInt keys) -> (Tensor, Tensor)",
    tags=[torch.Tag.nondeterministic_seeded],
)
_library.impl("attention_draws", fakes.draw, "Meta")
_library.impl("attention_draws", unfused.draw, "CPU")
planner("ocl::attention_draws")(lambda p, like, rows, keys: dropout.draw(p, rows, keys))

_library.define(
    "attention(Tensor query, Tensor key, Tensor value, Tensor? bias, Tensor? query_draws, Tensor? key_draws,"
    " float dropout_p, bool is_causal, float? scale) -> (Tensor, Tensor, Tensor)"
)
_library.impl("attention", fakes.attend, "Meta")
_library.impl("attention", unfused.attend, "CPU")
planner("ocl::attention")(fused.attend)
decomposition("ocl::attention")(unfused.attend)


def split(graph: Graph) -> None:
    """Of the joint graph. Any other random op on ocl is saved, not recomputed."""
    for node in list(graph.nodes):
        if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()) or not _is_on_ocl(node):
            continue
        with graph.inserting_before(node):
            is_split = _split_attention(node) or "recompute" in node.meta and _split_dropout(node)
        if not is_split and "recompute" in node.meta:
            _save(node)


def lower(graph: Graph) -> None:
    for node in list(graph.find_nodes(op="call_function", target=torch.ops.ocl.dropout.default)):
        x, chance, state = node.args
        node.target, node.args = lowerings.dropout, (x, chance, list(node.meta["val"][0].dim_order()), state)


def _split_dropout(node: Node) -> bool:
    if node.target != aten.native_dropout.default:
        return False
    x, chance, train = node.args
    result = node.meta["val"][0]
    is_empty = any(isinstance(size, int) and size == 0 for size in result.shape)
    if not isinstance(chance, float) or not 0 < chance < 1 or train is False or result.dtype not in DTYPES or is_empty:
        return False
    state = _save(_call(node, philox_state, _nothing(node), COUNTERS))
    node.target, node.args = torch.ops.ocl.dropout.default, (x, chance, state)
    return True


def _split_attention(node: Node) -> bool:
    """With dropout it is split outside checkpoints too, or two calls on the same inputs could be taken for one."""
    if node.target != aten._scaled_dot_product_fused_attention_overrideable.default:
        return False
    given: list[Any] = [*node.args, *(None, 0.0, False, False)[len(node.args) - 3 :]]
    query, key, value, bias, chance, is_causal, returns_weights = given
    if returns_weights or not (chance or "recompute" in node.meta):
        return False
    *rows, keys = (_size(node, *place) for place in ((query, 0), (query, 1), (query, 2), (key, 2)))
    draws: list[Any] = [None, None]
    if chance:
        both = _call(node, torch.ops.ocl.attention_draws.default, _nothing(node), rows, keys)
        draws = [_call(node, operator.getitem, both, position) for position in range(2)]
        _save(both)
    others: dict[Any, Any] = dict(enumerate([None, rows[2], keys, *draws, None], start=3))
    for item in [user for user in node.users if user.args[1] in others]:
        for user in list(item.users):
            user.replace_input_with(item, others[item.args[1]])
        node.graph.erase_node(item)
    node.args = query, key, value, bias, *draws, chance, is_causal, node.kwargs.get("scale")
    node.target, node.kwargs, node.meta["val"] = torch.ops.ocl.attention.default, {}, node.meta["val"][:3]
    return True


def _size(beside: Node, tensor: Node, dim: int) -> Any:
    size = tensor.meta["val"].shape[dim]
    return size if isinstance(size, int) else _call(beside, aten.sym_size.int, tensor, dim)


def _nothing(beside: Node) -> Node:
    """Names the device. No two `empty` nodes are merged, and so no two draws."""
    return _call(beside, aten.empty.memory_format, [0], device=beside.meta["val"][0].device)


def _call(beside: Node, op: Any, *arguments: Any, **keywords: Any) -> Node:
    node = beside.graph.call_function(op, arguments, keywords)
    node.meta = {name: beside.meta[name] for name in ("partitioner_tag", "seq_nr") if name in beside.meta}
    with beside.meta["val"][0].fake_mode:
        node.meta["val"] = op(*tree_map_only(Node, lambda given: given.meta["val"], arguments), **keywords)
    return node


def _save(node: Node) -> Node:
    for saved in (node, *(user for user in node.users if user.target is operator.getitem)):
        saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return node


def _is_on_ocl(node: Node) -> bool:
    return any(isinstance(x, torch.Tensor) and x.device.type == "ocl" for x in tree_leaves(node.meta.get("val")))
