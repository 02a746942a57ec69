"""What only CUDA can do. Under `as_cuda`, each raises one line that names it and the way round."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.frontend import cuda_names

# For each way round, the names in torch.cuda that it serves.
FEATURES = {
    "use torch.cuda.mem_get_info() or memory_allocated()": "device_memory_used list_gpu_processes memory_usage",
    "use the monitor that comes with your GPU's driver": "clock_rate power_draw temperature utilization",
    "use torch.cuda.memory_stats() or memory_summary()": """
        memory_snapshot memory._record_memory_history memory._snapshot memory._dump_snapshot
        reset_accumulated_host_memory_stats reset_peak_host_memory_stats
    """,
    "leave it out, and let tensors use the default allocator": """
        MemPool HostMemPool use_mem_pool CUDAPluggableAllocator change_current_allocator caching_allocator_alloc
        caching_allocator_delete
    """,
    "use torch.cuda.Stream()": "ExternalStream get_stream_from_external GreenContext",
    "use `torch-ocl run --profile`": "profiler.start profiler.stop get_sync_debug_mode set_sync_debug_mode",
    "use `torch-ocl tune`": "tunable.enable",
    "write the kernel with torch_ocl.kernel": """
        _compile_kernel _sleep jiterator._create_jit_fn jiterator._create_multi_output_jit_fn
    """,
    "leave out the calls to CUDA's libraries": "cudart current_blas_handle current_solver_handle",
    "use torch.distributed, which runs over Gloo": """
        nccl.version nccl.all_reduce nccl.reduce nccl.broadcast nccl.all_gather nccl.reduce_scatter
    """,
}


def error(feature: str, way_round: str) -> NotImplementedError:
    return NotImplementedError(f"{feature} needs CUDA, and this program runs on OpenCL: {way_round}.")


def refusing(feature: str, way_round: str, original: Any) -> Any:
    """PyTorch's own calls go through, since it asks first whether there is a real CUDA."""

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function, updated=())
        def refuse(*arguments: Any, **keywords: Any) -> Any:
            if cuda_names.caller_knows_ocl():
                return function(*arguments, **keywords)
            raise error(feature, way_round)

        return refuse

    return cuda_names.stand_in_class(original, wrap) if isinstance(original, type) else wrap(original)


def explaining_absence(start_cuda: Callable[[], None]) -> Callable[[], None]:
    """Catches what the table does not list. PyTorch's own error would send the user to install CUDA."""
    has_cuda = torch.cuda.is_available

    def start() -> None:
        if has_cuda():
            return start_cuda()
        caller = sys._getframe(1)
        module = caller.f_globals.get("__name__", "")
        feature = f"{module}.{caller.f_code.co_qualname}" if module.startswith("torch.") else "This call"
        raise error(feature, 'where it takes a device, pass "ocl", and otherwise leave it out')

    return start
