"""Runs a Python function of real tensors as an op, in any of the op's forms."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from torch_ocl.dispatch.call import Handler
from torch_ocl.dispatch.fallback import fallback
from torch_ocl.dispatch.fallback.causes import Cause
from torch_ocl.dispatch.fallback.staging import is_dense
from torch_ocl.dispatch.schemas import Op
from torch_ocl.dispatch.values import tensors_in
from torch_ocl.plan import Declined, Invalid, require
from torch_ocl.plan.table import Routine
from torch_ocl.runtime.programs import BuildError


def routine_handler(op: Op, form: Op, routine: Routine) -> Handler:
    """A routine that raises what a planner may raise, before it changes an argument, goes to the CPU."""

    def run(values: list[Any]) -> Any:
        positional, keywords = form.bind(values, op)
        try:
            require(not any(map(_is_expanded, tensors_in([values[at] for at in op.outs]))), "an output is expanded")
            returned = routine.function(*positional, **keywords)
        except (Declined, Invalid, BuildError) as refusal:
            cause, is_invalid = Cause("explicit", str(refusal)), isinstance(refusal, Invalid)
        else:
            return finish(values, returned)
        return fallback.fall_back(op, values, cause, is_invalid)

    def finish(values: list[Any], returned: Any) -> Any:
        if form is op:
            return returned
        destinations = [values[index] for index in op.destinations]
        for destination, result in zip(destinations, returned if len(destinations) > 1 else [returned], strict=True):
            deliver(op, destination, result)
        return destinations if len(destinations) > 1 else destinations[0]

    return run


def resize_output(tensor: torch.Tensor, sizes: Sequence[int], strides: Sequence[int]) -> None:
    """As PyTorch treats an out= argument of the wrong shape. With no strides it becomes contiguous."""
    if tensor.numel():
        warnings.warn(
            f"An output with one or more elements was resized since it had shape {list(tensor.shape)}, "
            f"which does not match the required output shape {list(sizes)}.",
            stacklevel=1,
        )
    tensor.resize_(sizes)
    if strides:
        tensor.as_strided_(sizes, strides)


def _is_expanded(tensor: torch.Tensor) -> bool:
    sides = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.numel() > 0 and any(size > 1 and stride == 0 for size, stride in sides)


def deliver(op: Op, destination: Any, result: Any) -> None:
    if result is None or result is destination:
        return
    if isinstance(destination, list):
        for tensor, item in zip(destination, result, strict=True):
            deliver(op, tensor, item)
        return
    if not torch.can_cast(result.dtype, destination.dtype):
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {destination.dtype}")
    if result.shape != destination.shape:
        if op.is_in_place:
            raise RuntimeError(
                f"output with shape {list(destination.shape)} doesn't match the broadcast shape {list(result.shape)}"
            )
        resize_output(destination, result.shape, result.stride() if is_dense(result) else ())
    destination.copy_(result)
