"""Checking ops against the CPU, and the file that reproduces one that differs."""

import os
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from torch_ocl.dispatch.fallback.staging import upload_storage, view_like
from torch_ocl.dispatch.keys import Key, include
from torch_ocl.dispatch.schemas import Op, find_op
from torch_ocl.dispatch.values import map_tensors, tensors_in
from torch_ocl.runtime import settings, torch_internals

_FORMAT = 1
_SETTINGS_SAVED = ("precision", "emulate_passes", "workspace_limit", "limits")


class MismatchError(RuntimeError):
    """An op's result on the device differs from the CPU's."""

    def __init__(self, message: str, op: str = "", location: str = "", path: Path | None = None) -> None:
        super().__init__(message)
        self.op = op
        self.location = location
        self.path = path  # of the saved inputs, unless they could not be written


def verify() -> AbstractContextManager[None]:
    """Runs each op of this thread, and of its backward passes, on the CPU too. Raises at the first that differs."""
    return include(Key.VERIFY)


def replay_mismatch(path: str | os.PathLike[str], device: str | torch.device = "ocl") -> None:
    """Verifies the call that a MismatchError saved. It raises again unless the fault is gone."""
    saved = torch.load(path, weights_only=True)
    if not isinstance(saved, dict) or saved.get("mismatch_format") != _FORMAT:
        raise ValueError(f"{path} is not a mismatch that this version of torch-ocl can read")
    target = torch.device(device)
    storages: dict[int, torch.UntypedStorage] = {}
    moved = {}
    for tensor, was_on_host in zip(tensors_in(saved["arguments"]), saved["on_host"], strict=True):
        key = torch_internals.storage_id(tensor.untyped_storage())
        if not was_on_host:
            storages[key] = storages[key] if key in storages else upload_storage(tensor, target)
            moved[id(tensor)] = view_like(tensor, storages[key])
    values = map_tensors(lambda tensor: moved.get(id(tensor), tensor), saved["arguments"])
    op = find_op(saved["op"])
    values = [_decode(argument, value, target) for argument, value in zip(op.arguments, values, strict=True)]
    with settings.scoped(**saved["settings"]), verify():
        op.call(values)


def save(op: Op, values: list[Any], host_values: list[Any]) -> Path:
    """Writes the inputs of a call, as they were before it, to a new file that `torch.load` reads."""
    state = settings.current()
    chosen = {name: getattr(state, name) for name in _SETTINGS_SAVED}
    contents = {
        "mismatch_format": _FORMAT,
        "op": op.name,
        "arguments": [_encode(value) for value in host_values],
        "on_host": [tensor.is_cpu for tensor in tensors_in(values)],
        "settings": chosen | {"precision": state.precision or state.torch_precision},
    }
    prefix = f"torch-ocl-{op.name.replace('::', '-')}-"
    with tempfile.NamedTemporaryFile(prefix=prefix, suffix=".pt", delete=False) as file:
        torch.save(contents, file)
    return Path(file.name)


# A safe load refuses these two types, so they are stored by name.
def _encode(value: Any) -> Any:
    return str(value).removeprefix("torch.") if isinstance(value, torch.layout | torch.memory_format) else value


def _decode(argument: torch.Argument, value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.device):
        return device
    return getattr(torch, value) if isinstance(value, str) and "str" not in str(argument.type) else value
