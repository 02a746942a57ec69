"""Hides our Python from torch.compile.

At a graph break an op runs eagerly while Dynamo still watches every new frame, so it would trace the planners.
"""

from collections.abc import Callable
from typing import Any

from torch._C._dynamo import eval_frame


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `torch.compiler.disable`, which would import Dynamo and take seconds."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(call.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return call
