"""`torch.compile` on ocl. Dynamo captures the graph, and its ops run one by one: nothing is fused yet."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def backend(graph: torch.fx.GraphModule, example_inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """`backend="ocl"`, which Dynamo finds through the package's entry point. Inductor's options mean nothing here."""
    return graph.forward


def divert_inductor() -> None:
    """Inductor has no code generator for ocl, so plain `torch.compile` hands us each graph that uses the device."""
    wrapper: Any = torch._TorchCompileInductorWrapper
    inductor = wrapper.__call__

    @functools.wraps(inductor)
    def compile_graph(self: Any, graph: torch.fx.GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
        return backend(graph, inputs) if _uses_device(graph) else inductor(self, graph, inputs, **options)

    wrapper.__call__ = compile_graph


def _uses_device(graph: torch.fx.GraphModule) -> bool:
    values = tree_leaves([node.meta.get("example_value") for node in graph.graph.nodes])
    return any(isinstance(value, torch.Tensor) and value.device.type == "ocl" for value in values)
