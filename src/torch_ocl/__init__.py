"""Gives PyTorch the device "ocl", which runs on anything with an OpenCL driver."""

import torch

from torch_ocl import compat, dispatch, fallback, ops
from torch_ocl.dispatch import registration
from torch_ocl.dispatch.profile.profiles import profile
from torch_ocl.dispatch.verify.mismatches import MismatchError, replay_mismatch, verify
from torch_ocl.fallback import FallbackWarning
from torch_ocl.frontend import as_cuda, device_module
from torch_ocl.frontend.backend_module import backend_module
from torch_ocl.frontend.user_kernels import kernel
from torch_ocl.plan import table
from torch_ocl.runtime import environment

__all__ = ["FallbackWarning", "MismatchError", "dispatch", "fallback", "kernel", "profile", "replay_mismatch", "verify"]

environment.configure_logging()
table.loaders.append(ops.load)
registration.register(device_module, backend_module)
compat.install()
if torch.distributed.is_available():
    from torch_ocl.frontend import distributed

    registration.wrap_collectives(distributed.kernels())
fallback._read_environment()
as_cuda.read_environment()
