"""Graphs, as `torch.cuda` has them: work that is captured once and then replayed by the core."""

import functools
import itertools
import os
import sys
import warnings
import weakref
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from torch_ocl.dispatch.keys import Key, active_keys
from torch_ocl.dispatch.profile.profile import traced
from torch_ocl.frontend import selection, streams
from torch_ocl.runtime import devices, settings
from torch_ocl.runtime.native import core

Pool = tuple[int, int]

_ERROR_MODES = ("global", "thread_local", "relaxed")
_pool_numbers = itertools.count(1)
_leases: weakref.WeakValueDictionary[Pool, Any] = weakref.WeakValueDictionary()


def graph_pool_handle() -> Pool:
    """Names a new memory pool, for graphs that are replayed in the order of their captures."""
    return 0, next(_pool_numbers)


def is_current_stream_capturing() -> bool:
    return core.is_capturing()


class Graph:
    """`keep_graph` and `capture_error_mode` are for CUDA's callers: other threads never disturb a capture."""

    def __init__(self, keep_graph: bool = False) -> None:
        self._capture: Any = None
        self._captured: Any = None
        self._pool: Pool | None = None
        self._lease: Any = None
        self._hooks = ExitStack()

    def capture_begin(self, pool: Pool | None = None, capture_error_mode: str = "global") -> None:
        """From now on, this thread's work on the current stream is recorded and not run."""
        if self._capture or self._captured:
            raise RuntimeError("This graph already holds a capture. Call reset(), or make a new graph.")
        if capture_error_mode not in _ERROR_MODES:
            raise ValueError(f"capture_error_mode must be one of {_ERROR_MODES}, not {capture_error_mode!r}")
        if pool is not None and not (isinstance(pool, tuple) and [type(part) for part in pool] == [int, int]):
            raise TypeError(f"pool must come from graph_pool_handle() or a graph's pool(), not {pool!r}")
        pool = pool or graph_pool_handle()
        lease = _leases.setdefault(pool, core.PoolLease())
        self._capture, self._pool, self._lease = core.begin_capture(lease), pool, lease
        self._hooks.enter_context(register_optimizer_step_pre_hook(_require_capturable))

    def capture_end(self) -> None:
        if not self._capture:
            raise RuntimeError("capture_end() needs a capture_begin()")
        captured, refusal = self._capture.end(), self._capture.refusal
        self._capture = None
        self._hooks.close()
        if refusal:
            self.reset()
            if sys.exception() is None:  # or else the refusal is already on its way
                raise RuntimeError(f"The capture has failed, because {refusal}.")
            return
        self._captured = captured
        if not captured.steps():
            warnings.warn("The ocl graph is empty. Was its work on another stream, device or thread?", stacklevel=2)

    def replay(self) -> None:
        """Queues the captured work on the current stream."""
        captured = self._require_capture("replay")
        if not _is_profiled(core.current_scope(), core.settings_number()):
            return captured.replay()
        with selection.device(captured.device), traced("Graph.replay", []):
            return captured.replay()

    def reset(self) -> None:
        """Drops the capture, and with it the graph's hold on memory."""
        if self._capture:
            self._capture.end()
        self._hooks.close()
        self._capture = self._captured = self._pool = self._lease = None

    def pool(self) -> Pool:
        """What another capture may be given, to share this graph's memory."""
        self._require_capture("pool")
        assert self._pool
        return self._pool

    def instantiate(self) -> None:
        """A graph is ready as soon as its capture ends."""
        self._require_capture("instantiate")

    def register_generator_state(self, generator: torch.Generator) -> None:
        """A capture finds the generators that it draws from by itself."""

    def enable_debug_mode(self) -> None:
        """`debug_dump` always works."""

    def debug_dump(self, debug_path: str | os.PathLike[str]) -> None:
        """Writes one line for each step: a kernel's template, or copy, fill or transfer."""
        steps = self._require_capture("debug_dump").steps()
        names = [devices.kernel_spec(kernel).kernel.name if kernel else kind for kind, kernel in steps]
        Path(debug_path).write_text("".join(f"{name}\n" for name in names), encoding="utf-8")

    def _require_capture(self, method: str) -> Any:
        if self._captured is None:
            raise RuntimeError(f"{method}() needs a graph whose capture has succeeded")
        return self._captured


class graph(AbstractContextManager[None]):
    """Captures a block's work, on the current stream unless one is given. An exception leaves the graph empty."""

    def __init__(
        self,
        ocl_graph: Graph,
        pool: Pool | None = None,
        stream: torch.Stream | None = None,
        capture_error_mode: str = "global",
    ) -> None:
        self._graph, self._options, self._stream = ocl_graph, (pool, capture_error_mode), streams.stream(stream)

    def __enter__(self) -> None:
        with ExitStack() as on_failure:
            on_failure.enter_context(self._stream)
            if not is_current_stream_capturing():
                streams.synchronize()
                torch.accelerator.empty_cache()  # the graph's pool cannot use cached blocks
            self._graph.capture_begin(*self._options)
            self._restore_stream = on_failure.pop_all()

    def __exit__(self, exception_type: Any, *_: Any) -> None:
        with self._restore_stream:
            self._graph.reset() if exception_type else self._graph.capture_end()


@functools.lru_cache(maxsize=64)
def _is_profiled(scope: int, process_settings: int) -> bool:
    """The two numbers stand for the settings, which take as long to gather as two launches."""
    return Key.PROFILE in active_keys(settings.current())


def _require_capturable(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """PyTorch checks this only for its own devices. A count of steps on the host would stand still in replays."""
    if torch.compiler.is_compiling() or not is_current_stream_capturing():
        return
    if not all(group.get("capturable", True) or group.get("fused") for group in optimizer.param_groups):
        core.refuse_recording(f"{type(optimizer).__name__} counts its steps on the CPU unless it has capturable=True")
