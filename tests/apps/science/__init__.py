"""Common jobs of scientific libraries. Each is a function of a device, which draws its inputs on the CPU.

Nothing here imports torch_ocl, so that the jobs can also run without it.
"""

import warnings

import torch

# PyTorch Geometric 2.8 and GPyTorch 1.15 cannot be imported without this name, which torch 2.16 lacks.
if not hasattr(torch.jit, "script"):
    torch.jit.script = torch.jit._script.script
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import gpytorch  # noqa: F401
        import torch_geometric  # noqa: F401
    del torch.jit.script
