"""`torch.compile` on ocl. Dynamo captures the graph, and its ops run one by one: nothing is fused yet."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_ocl.runtime.torch_internals import tree_leaves


def backend(graph: torch.fx.GraphModule, example_inputs: Sequence[Any], **options: Any) -> Callable[..., Any]:
    """`backend="ocl"`. Inductor's options mean nothing here."""
    return graph.forward


def uses_device(graph: torch.fx.GraphModule) -> bool:
    values = tree_leaves([node.meta.get("example_value") for node in graph.graph.nodes])
    return any(isinstance(value, torch.Tensor) and value.device.type == "ocl" for value in values)
