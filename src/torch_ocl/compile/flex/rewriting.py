"""Replaces PyTorch's two higher-order ops with ours, or with plain ops where the functions have no program."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule

from torch_ocl.attention.block_table import FULL, PARTIAL
from torch_ocl.attention.problem import obstacle
from torch_ocl.compile.flex import batching, ops, unfused
from torch_ocl.compile.flex.inlining import inline
from torch_ocl.compile.flex.translation import Translation
from torch_ocl.ops.attention.fakes import result_order
from torch_ocl.plan import Declined
from torch_ocl.runtime import devices
from torch_ocl.runtime.environment import log

WHOLE = 1 << 30  # the size of the one block that stands for no block mask


class Graphs(NamedTuple):
    """The user's functions, and what they have captured."""

    mask: GraphModule
    of_mask: Sequence[Any]
    score: GraphModule
    gradient: Any  # None in the forward pass
    of_score: Sequence[Any]


def rewrite(graph: Graph) -> None:
    for node in list(graph.nodes):
        name = getattr(node.target, "namespace", "") == "higher_order" and node.target.name()
        if name not in ("flex_attention", "flex_attention_backward"):
            continue
        if node.args[0].meta["val"].device.type == "ocl":
            wanted = {item.args[1] for last in node.users if last.args[1] == 3 for item in last.users if item.users}
            inline(node, _forward if name == "flex_attention" else functools.partial(_backward, wanted))


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score: GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    _options: Any,
    of_score: Sequence[Any],
    of_mask: Sequence[Any],
) -> Sequence[Tensor]:
    key, value = (_for_each_batch(tensor, query) for tensor in (key, value))
    blocks, graphs = _blocks(block_mask, key), Graphs(block_mask[-1], of_mask, score, None, of_score)
    if program := _translated((query, key, value), graphs):
        return ops.forward_op(query, key, value, *blocks, scale, *program)
    out, *statistics = unfused.forward(query, key, value, scale, blocks, _batched(graphs))
    return _laid_out(out, query), *statistics


def _backward(
    wanted: set[int],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    grad_out: Tensor | None,
    grad_logsumexp: Tensor | None,
    score: GraphModule,
    gradient: GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    _options: Any,
    of_score: Sequence[Any],
    of_mask: Sequence[Any],
) -> Sequence[Any]:
    """`wanted` has the places of the captured tensors that need gradients."""
    inputs = query, _for_each_batch(key, query), _for_each_batch(value, query)
    grad_out = torch.zeros_like(out) if grad_out is None else grad_out
    blocks, graphs = _blocks(block_mask, key), Graphs(block_mask[-1], of_mask, score, gradient, of_score)
    found: Any
    if not wanted and (program := _translated(inputs, graphs)):
        found = ops.backward_op(grad_out, *inputs, *blocks, scale, *program, out, logsumexp, grad_logsumexp)
    else:
        found = unfused.backward(grad_out, grad_logsumexp, *inputs, scale, blocks, _batched(graphs))
        found = [*map(_laid_out, found, inputs), *found[3:]]
    of_captured: list[Tensor | None] = [None] * len(of_score)
    for place in wanted:
        given, own = of_score[place], found[3 + place]
        of_captured[place] = torch.zeros_like(given) if own is None else own.to(given)
    return found[0], found[1].sum_to_size(key.shape), found[2].sum_to_size(value.shape), of_captured


def _for_each_batch(tensor: Tensor, query: Tensor) -> Tensor:
    return tensor if tensor.shape[0] == query.shape[0] else tensor.expand(query.shape[0], -1, -1, -1)


def _laid_out(result: Tensor, like: Tensor) -> Tensor:
    order = result_order(like)
    return result.permute(order).contiguous().permute([order.index(dim) for dim in range(4)])


def _blocks(block_mask: Sequence[Any], key: Tensor) -> unfused.Blocks:
    """The lists of partial and of full blocks become one table, which serves any tiles in either direction."""
    steps = list(block_mask[-3:-1])
    if all(step >= WHOLE for step in steps):
        return unfused.Blocks(None, steps)
    columns = torch.sym_max(block_mask[3].shape[-1], (key.shape[2] + steps[1] - 1) // steps[1])
    states = torch.zeros((*block_mask[2].shape, columns + 1), dtype=torch.uint8, device=key.device)
    for state, (counts, indices) in (PARTIAL, block_mask[2:4]), (FULL, block_mask[4:6]):
        if counts is not None:
            is_listed = torch.arange(indices.shape[-1], device=key.device) < counts.unsqueeze(-1)
            states = states.scatter(-1, torch.where(is_listed, indices, columns).long(), state)
    return unfused.Blocks(states[(None,) * (4 - states.ndim)], steps)


def _translated(inputs: Sequence[Tensor], graphs: Graphs) -> tuple[str, list[Tensor], list[Any]] | None:
    query, key, value = inputs
    try:
        if reason := obstacle(query, key, value, None, 0.0):
            raise Declined(reason)
        translation = Translation(query.device, devices.device(query.device.index).capabilities.fp64)
        translation.add_mask(graphs.mask, graphs.of_mask)
        translation.add_score(graphs.score, graphs.of_score)
        if graphs.gradient:
            translation.add_gradient(graphs.gradient, graphs.of_score)
    except Declined as cause:
        log.info("flex_attention runs unfused: %s", cause)
        return None
    return translation.text, translation.captured, translation.numbers


def _batched(graphs: Graphs) -> unfused.Functions:
    return unfused.Functions(
        functools.partial(batching.mask, graphs.mask, graphs.of_mask),
        functools.partial(batching.score, graphs.score, graphs.of_score),
        functools.partial(batching.gradients, graphs.gradient, graphs.of_score),
    )
