"""Runs any graphs of score_mod and mask_mod on all the scores at once, for those that have no program."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter

from torch_ocl.runtime.torch_internals import OpOverload, schema_of, tree_leaves

# vmap has no rules for these.
_IN_ATEN: dict[str, Callable[..., Tensor]] = {
    "prims.convert_element_type.default": torch.Tensor.to,
    "prims.device_put.default": lambda x, device, *_: x.to(device),
    "prims.fma.default": lambda a, b, c: a * b + c,
    "prims.iota.default": lambda n, *, start, step, requires_grad, **rest: start + step * torch.arange(n, **rest),
}


class _InAten(Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return _IN_ATEN.get(str(target), target)(*args, **kwargs)


def _run(graph: GraphModule, *arguments: Any) -> Any:
    """The ops end up in a graph that must change no tensor."""
    changes = any(
        isinstance(node.target, OpOverload) and schema_of(node.target).is_mutable for node in graph.graph.nodes
    )
    return (torch.func.functionalize(_InAten(graph).run) if changes else _InAten(graph).run)(*arguments)


def mask(graph: GraphModule, captured: Sequence[Any], *indices: Tensor) -> Tensor:
    return _for_each(lambda *places: _run(graph, *places, *captured), [], indices)


def score(graph: GraphModule, captured: Sequence[Any], scores: Tensor, *indices: Tensor) -> Tensor:
    return _for_each(lambda *given: _run(graph, *given, *captured), [scores], indices)


def gradients(
    graph: GraphModule, captured: Sequence[Any], scores: Tensor, grad_logits: Tensor, *indices: Tensor
) -> list[Tensor | None]:
    """The scores', and then each captured tensor's."""
    results = tree_leaves(graph.graph.output_node().args[0])
    present = [place for place, node in enumerate(results) if node is not None and place not in range(1, 5)]
    # Indexing's backward adds up all the scores' shares itself.
    dims = tuple(None if place and _scatters(results[place]) else 0 for place in present)

    def run(score: Tensor, gradient: Tensor, *places: Tensor) -> tuple[Tensor, ...]:
        found = _run(graph, score, *places, gradient, *captured)
        return tuple(found[place] for place in present)

    found = dict(zip(present, _for_each(run, [scores, grad_logits], indices, dims), strict=True))
    found |= {
        place: found[place].sum((0, 1, 2, 3)) for place, dim in zip(present, dims, strict=True) if place and dim == 0
    }
    return [found.get(0, torch.zeros_like(scores)), *(found.get(5 + place) for place in range(len(captured)))]


def _scatters(node: torch.fx.Node) -> bool:
    return "zeros_and_scatter" in str(node.target) or any(map(_scatters, node.all_input_nodes))


def _for_each(function: Callable[..., Any], values: list[Tensor], indices: Sequence[Tensor], dims: Any = 0) -> Any:
    for dim in reversed(range(4)):
        function = torch.vmap(function, (0,) * len(values) + tuple(0 if own == dim else None for own in range(4)), dims)
    return function(*values, *(index.flatten() for index in indices))
