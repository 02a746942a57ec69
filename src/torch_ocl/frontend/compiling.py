"""`torch.compile` on ocl: the fusing back end, and the way out if PyTorch's private interfaces have changed."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from torch_ocl.runtime.environment import log
from torch_ocl.runtime.torch_internals import is_restart_of_dynamo, tree_leaves

_reported: set[str] = set()


class UnfusedWarning(UserWarning):
    """A compiled graph runs op by op."""


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`backend="ocl"`, with Inductor's modes and options."""
    try:
        from torch_ocl.compile import backend, inductor

        chosen = {**(inductor.list_mode_options(mode) if mode else {}), **(options or {})}
        return backend.compile_graph(graph, example_inputs, devices_of(graph, example_inputs), chosen)
    except Exception as error:
        if is_restart_of_dynamo(error):
            raise
        log.debug("could not compile:\n%s", graph.code, exc_info=True)
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        if cause not in _reported:
            _reported.add(cause)
            advice = "Its results are the same. PYTORCH_OCL_LOG=debug shows more, for a bug report."
            message = f"torch-ocl could not fuse a graph with torch {torch.__version__}, so it runs op by op ({cause})."
            warnings.warn(f"{message} {advice}", UnfusedWarning, stacklevel=1)
        return graph.forward


def devices_of(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> set[int]:
    """The indices of the ocl devices that it uses."""
    values = tree_leaves([*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)])
    return {value.device.index for value in values if isinstance(value, torch.Tensor) and value.device.type == "ocl"}
