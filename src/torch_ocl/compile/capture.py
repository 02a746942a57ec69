"""`mode="reduce-overhead"`: records a compiled call's launches, and replays them on later calls' tensors."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.dispatch.keys import Key, active_keys
from torch_ocl.runtime import settings, torch_internals
from torch_ocl.runtime.native import core

Call = Callable[[list[Any]], Any]


def replaying(call: Call) -> Call:
    """Each signature's first call runs as it is, its second is recorded, and later ones are replayed."""
    tapes = core.CallTapes()
    is_replayable = True

    def replay(arguments: list[Any]) -> Any:
        nonlocal is_replayable
        if not is_replayable:
            return call(arguments)
        if (results := tapes.replay(arguments)) is not None:
            return results
        if not tapes.is_due(arguments) or _is_observed() or _aliases_constant(call, arguments):
            return call(arguments)
        if unsafe := _unsafe_op(call):
            results, refusal = call(arguments), f"{unsafe} is tagged cudagraph_unsafe"
        else:
            results, refusal = tapes.record(call, arguments)
        if refusal:
            is_replayable = False
            warnings.warn(f'A compiled graph runs without the replay of "reduce-overhead": {refusal}.', stacklevel=1)
        return results

    replay.tapes = tapes  # type: ignore[attr-defined]
    return replay


def _is_observed() -> bool:
    """`verify()` and `profile()` must see each op."""
    return bool(active_keys(settings.current()) & (Key.VERIFY | Key.PROFILE))


def _unsafe_op(call: Call) -> str | None:
    """Found by the names in the wrapper's code, since from torch 2.15 on Python ops may bypass the dispatcher."""
    module = call.__globals__
    subgraphs = [each for each in list(module.values()) if inspect.isfunction(each) and each.__globals__ is module]
    names = set(call.__code__.co_names).union(*(subgraph.__code__.co_names for subgraph in subgraphs))
    for namespace in (getattr(torch.ops, name) for name in names.intersection(torch.ops) - {"aten"}):
        for packet in (getattr(namespace, name) for name in names.intersection(namespace)):
            if any(torch.Tag.cudagraph_unsafe in getattr(packet, overload).tags for overload in packet.overloads()):
                return str(packet)
    return None


def _aliases_constant(call: Call, arguments: list[Any]) -> bool:
    """A tape could not tell the two apart, and would take the next call's argument for the constant."""

    def storages(values: Any) -> set[int]:
        tensors = (value for value in values if isinstance(value, torch.Tensor) and value.layout == torch.strided)
        return {torch_internals.storage_id(tensor.untyped_storage()) for tensor in tensors}

    constants = storages(list(call.__globals__.values()))
    return bool(constants and constants & storages(arguments))
