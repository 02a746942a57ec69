"""`torch.ocl`, which mirrors `torch.cuda`."""

# ruff: noqa: F401
from typing import Any

import torch

from torch_ocl.frontend import memory, random
from torch_ocl.frontend.graphed_callables import make_graphed_callables
from torch_ocl.frontend.graphs import Graph, graph, graph_pool_handle, is_current_stream_capturing
from torch_ocl.frontend.memory import (
    empty_cache,
    get_per_process_memory_fraction,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_summary,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_per_process_memory_fraction,
)
from torch_ocl.frontend.random import (
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from torch_ocl.frontend.selection import (
    current_device,
    device,
    device_count,
    device_of,
    get_device_name,
    get_device_properties,
    init,
    is_available,
    is_initialized,
    set_device,
)
from torch_ocl.frontend.streams import (
    Event,
    Stream,
    StreamContext,
    current_stream,
    default_stream,
    set_stream,
    stream,
    synchronize,
)
from torch_ocl.runtime import native

OutOfMemoryError = torch.OutOfMemoryError


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Every device stores bfloat16 and computes it in float32. Only matrix units make it faster."""
    return including_emulation or get_device_properties().matrix_units != "none"


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def _is_in_bad_fork() -> bool:
    return native.core.is_forked()


def _lazy_init() -> None:
    """The core starts a device on first use. But without this hook, torch 2.11's `synchronize` never waits."""


def __getattr__(name: str) -> Any:
    if name == "default_generators":
        return tuple(map(random.default_generator, range(device_count())))
    if name == "_initialized":  # activation checkpointing saves the generators' states only if this is true
        return is_initialized()
    raise AttributeError(f"module 'torch.ocl' has no attribute {name!r}")
