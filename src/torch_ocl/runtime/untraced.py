"""Hides our Python from torch.compile.

At a graph break an op runs eagerly while Dynamo still watches every new frame, so it would trace the planners.
"""

from collections.abc import Callable
from typing import Any

from torch_ocl.runtime import torch_internals


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `torch.compiler.disable`, which would import Dynamo and take seconds."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    torch_internals.hide_from_dynamo(call.__code__)
    return call
