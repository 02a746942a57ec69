"""The patches of other applications."""

from torch_ocl.compat import cuda_kernels
from torch_ocl.compat.table.patch import Patch

ROWS = (
    Patch(
        "triton.runtime.jit:JITFunction.run",
        "Triton 3.9",
        "it would look for a driver, and with one would take our tensors' pointers for CUDA's",
        cuda_kernels.refuse_our_tensors,
    ),
    Patch(
        "triton.runtime.autotuner:Autotuner.run",
        "Triton 3.9",
        "it would look for a driver before it launches",
        cuda_kernels.refuse_our_tensors,
    ),
    Patch(
        "torch.utils.cpp_extension:_join_cuda_home",
        "torch 2.11 to 2.16",
        "it would send the user to install a toolkit whose kernels cannot run",
        cuda_kernels.refuse_extensions,
    ),
)
