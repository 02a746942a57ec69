"""What a device can do. Planners choose by these fields, never by a device's name."""

from dataclasses import dataclass
from typing import Literal

import torch

LONGEST_LAUNCH_SECONDS = 0.25  # half of what a display's watchdog is safe with, since estimates are rough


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
    native_half: bool = False  # `half` is a type that registers can hold and convert
    packed_dots: bool = False  # one instruction multiplies two pairs of fp16 and adds them to an fp32 sum
    shuffle_width: int = 0  # neighbouring work-items that can read each other's registers
    float_atomics: bool = False  # one instruction adds to a float in memory
    registers: int = 128  # 32-bit words that a work-item can keep without spilling
    large_groups: bool = False  # a kernel may take all of `work_group`, however many registers it would like
    matrix_units: str = "none"  # a name in targets.MATRIX_UNITS
    matrix_rate: int = 230  # multiply-adds that a compute unit's matrix units sustain in a cycle
    emulates_units: bool = False  # the matrix units are the emulator's, for tests
    target: str = "portable"  # a name in targets.TARGETS
    isa: int = 0  # the version of the target's instruction set, which only the target reads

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
