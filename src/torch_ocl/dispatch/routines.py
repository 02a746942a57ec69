"""Runs a Python function of real tensors as an op, in any of the op's forms."""

from typing import Any

import torch

from torch_ocl.dispatch.call import Handler
from torch_ocl.dispatch.schemas import Op
from torch_ocl.plan.table import Routine


def routine_handler(op: Op, form: Op, routine: Routine) -> Handler:
    def run(values: list[Any]) -> Any:
        positional, keywords = form.bind(values, op)
        returned = routine.function(*positional, **keywords)
        if form is op:
            return returned
        destinations = [values[index] for index in op.destinations]
        for destination, result in zip(destinations, returned if len(destinations) > 1 else [returned], strict=True):
            _deliver(op, destination, result)
        return destinations if len(destinations) > 1 else destinations[0]

    return run


def _deliver(op: Op, destination: Any, result: Any) -> None:
    if isinstance(destination, list):
        for each, item in zip(destination, result, strict=True):
            _deliver(op, each, item)
        return
    if not torch.can_cast(result.dtype, destination.dtype):
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {destination.dtype}")
    if result.shape != destination.shape:
        if op.is_in_place:
            raise RuntimeError(
                f"output with shape {list(destination.shape)} doesn't match the broadcast shape {list(result.shape)}"
            )
        destination.resize_(result.shape)
    destination.copy_(result)
