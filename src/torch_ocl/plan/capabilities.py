"""What a device can do. Planners choose by these fields, never by a device's name."""

from dataclasses import dataclass
from typing import Literal

import torch


@dataclass(frozen=True)
class Capabilities:
    """The defaults are a modest GPU that offers only what OpenCL 1.2 guarantees, with 256 work-items."""

    name: str = "generic GPU"
    vendor: str = "unknown"
    driver: str = "unknown"
    kind: Literal["gpu", "cpu"] = "gpu"  # which kernel shapes suit it
    compute_units: int = 16
    clock_mhz: int = 1000
    vector_width: int = 1  # floats in a CPU's vector register
    work_group: int = 256
    local_memory: int = 32 << 10
    argument_bytes: int = 1024
    memory: int = 4 << 30
    largest_buffer: int = 1 << 30
    fp64: bool = False
    exact_divide: bool = False  # fp32 division and square root can be correctly rounded
    ptx: int = 0  # NVIDIA's compute capability, such as 90, where inline PTX builds
    matrix_units: Literal["none", "mma", "wgmma"] = "none"  # a device with wgmma has mma too

    @property
    def is_gpu(self) -> bool:
        return self.kind == "gpu"

    @property
    def widest_float(self) -> torch.dtype:
        return torch.float64 if self.fp64 else torch.float32

    @property
    def group_size(self) -> int:
        """The local size of a kernel that has no reason to choose another: a power of two up to 256."""
        return min(256, 1 << self.work_group.bit_length() - 1)
