"""The settings in force: the process's, under this thread's scoped changes, beside PyTorch's own."""

import functools
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Generic, TypeVar

import torch

from torch_ocl.plan.settings import Precision, Settings
from torch_ocl.runtime import torch_internals
from torch_ocl.runtime.native import core

Value = TypeVar("Value", bound=Hashable)


class _Numbering(Generic[Value]):
    """Equal values get one number, which is all that the core needs for a signature."""

    def __init__(self, first: Value) -> None:
        self.values = [first]
        self._numbers = {first: 0}
        self._lock = threading.Lock()

    def number(self, value: Value) -> int:
        with self._lock:
            if value not in self._numbers:
                self._numbers[value] = len(self.values)
                self.values.append(value)
            return self._numbers[value]


_process = Settings()
_process_numbers = _Numbering(_process)
_scopes: _Numbering[frozenset[tuple[str, Any]]] = _Numbering(frozenset())


def current() -> Settings:
    torchs = torch.are_deterministic_algorithms_enabled(), torch_internals.cudnn_benchmark(), _torch_precision()
    return _combined(_process, core.current_scope(), *torchs)


@functools.lru_cache(maxsize=64)
def _combined(process: Settings, scope: int, deterministic: bool, benchmark: bool, precision: Precision) -> Settings:
    scoped = dict(_scopes.values[scope])
    return replace(process, deterministic=deterministic, cudnn_benchmark=benchmark, torch_precision=precision, **scoped)


def change(**changes: Any) -> None:
    """Changes settings for the whole process, from the next op on."""
    global _process
    _process = replace(_process, **changes)
    core.set_settings_number(_process_numbers.number(_process))


@contextmanager
def scoped(**changes: Any) -> Iterator[None]:
    """Changes settings for this thread, and for any backward pass that it starts meanwhile."""
    outer = core.current_scope()
    core.enter_scope(_scopes.number(frozenset((dict(_scopes.values[outer]) | changes).items())))
    try:
        yield
    finally:
        core.enter_scope(outer)


def _torch_precision() -> Precision:
    # get_float32_matmul_precision() raises once its newer, per-backend settings are used. It sets these two.
    chosen = {torch_internals.fp32_precision(backend, "matmul") for backend in ("cuda", "mkldnn")}
    return "default" if "bf16" in chosen else "high" if "tf32" in chosen else "highest"
