"""The COMPOUND key: an op written in other ops, by us or by PyTorch."""

from typing import Any

import torch

from torch_ocl.dispatch.call import Call, look_up
from torch_ocl.dispatch.routines import routine_handler
from torch_ocl.dispatch.schemas import Op
from torch_ocl.plan.table import COMPOUNDS
from torch_ocl.runtime.native import core

_TorchKey = torch._C.DispatchKey


def route(call: Call) -> Any:
    if call.invalid:
        return None
    if found := look_up(COMPOUNDS, call.op):
        return call.handled_by(routine_handler(call.op, *found))
    key = torch_composite(call.op)
    return core.Route.composite(key, call.guards) if key else None


def torch_composite(op: Op) -> Any:
    """The key of PyTorch's own composite. A structured op's only calls its out= form, so that one does not count."""

    def has(key: Any) -> bool:
        return torch._C._dispatch_has_kernel_for_dispatch_key(op.name, key)

    if has(_TorchKey.CompositeExplicitAutograd):
        return _TorchKey.CompositeExplicitAutograd
    if has(_TorchKey.CompositeExplicitAutogradNonFunctional) and not has(_TorchKey.CPU):
        return _TorchKey.CompositeExplicitAutogradNonFunctional
    return None
