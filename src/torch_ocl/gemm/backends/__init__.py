"""One backend for each kind of device. Each multiplies any Product, so matmul and convolution share them."""

import torch

from torch_ocl.gemm.backends.backend import Backend
from torch_ocl.gemm.backends.emulated import Emulated
from torch_ocl.gemm.backends.gathering import Gathering
from torch_ocl.gemm.backends.long_sums import LongSums
from torch_ocl.gemm.backends.mma import Mma
from torch_ocl.gemm.backends.thin import Thin
from torch_ocl.gemm.backends.tiles import Tiles
from torch_ocl.gemm.backends.vectors import Vectors
from torch_ocl.gemm.backends.wgmma import WGMMA
from torch_ocl.plan import Builder

GENERAL: tuple[Backend, ...] = (Tiles(), Vectors())
THIN = Thin()
PLAIN = (*GENERAL, THIN)

# These read split operands, and the first that applies is the best.
MMA = Mma()
SPLIT: tuple[Backend, ...] = (WGMMA, MMA, Emulated(GENERAL))

# Matrix units that read a convolution's operands as they lie, with no planes in workspace.
GATHERING, LONG_SUMS = Gathering(), LongSums()


def split_backend(p: Builder, dtype: torch.dtype) -> Backend | None:
    return next((backend for backend in SPLIT if backend.applies(p, dtype)), None)


def general_backend(p: Builder, dtype: torch.dtype) -> Backend | None:
    return next((backend for backend in GENERAL if backend.applies(p, dtype)), None)
