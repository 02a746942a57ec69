"""What a device can do. Planners choose by these fields, never by a device's name."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch

from torch_ocl.plan.layout import ceil_div

LONGEST_LAUNCH_SECONDS = 0.25  # half of what a display's watchdog is safe with, since estimates are rough
FITTED_LANES = 128  # of the multiprocessors on which the estimates were fitted


@dataclass(frozen=True)
class Capabilities:
    """The defaults are a modest GPU that offers only what OpenCL 1.2 guarantees, with 256 work-items."""

    name: str = "generic GPU"
    vendor: str = "unknown"
    driver: str = "unknown"
    kind: Literal["gpu", "cpu"] = "gpu"  # which kernel shapes suit it
    compute_units: int = 16  # as the driver counts them; planners read `multiprocessors`
    clock_mhz: int = 1000  # planners read `cycles_per_second`
    units_in_multiprocessor: int = 1
    multiprocessor_lanes: int = FITTED_LANES  # the fp32 multiply-adds that a GPU's multiprocessor does in a cycle
    arithmetic_scale: float = 1.0  # the measured rate over what the four fields above imply, where far from it
    bandwidth_scale: float = 1.0  # likewise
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
    most_registers: int = 128  # that a work-item can have at a price: a narrower SIMD, or fewer waves
    large_groups: bool = False  # a kernel may take all of `work_group`, however many registers it would like
    matrix_units: str = "none"  # a name in targets.MATRIX_UNITS
    matrix_rate: int = 230  # multiply-adds that a multiprocessor's matrix units sustain in one of `cycles_per_second`
    emulates_units: bool = False  # the matrix units are the emulator's, for tests
    target: str = "portable"  # a name in targets.TARGETS
    isa: int = 0  # the version of the target's instruction set, which only the target reads

    def __hash__(self) -> int:
        """Many caches have a device in their keys, and hashing every field is slow."""
        return hash((self.name, self.kind, self.compute_units, self.work_group, self.registers, self.matrix_units))

    @property
    def is_gpu(self) -> bool:
        return self.kind == "gpu"

    @cached_property
    def multiprocessors(self) -> int:
        """The parts that each run whole work-groups. A device that measures faster than they allow has more."""
        return round(self._counted_multiprocessors * max(self.arithmetic_scale, 1))

    @cached_property
    def cycles_per_second(self) -> float:
        """Of one multiprocessor. On a GPU, a cycle is the time of FITTED_LANES fp32 multiply-adds."""
        return self.clock_mhz * 1e6 * self.multiprocessor_lanes / FITTED_LANES * min(self.arithmetic_scale, 1)

    @cached_property
    def bandwidth(self) -> float:
        """Bytes in a second. OpenCL does not tell it, but it grows with the lanes."""
        size = self._counted_multiprocessors * self.multiprocessor_lanes / FITTED_LANES
        return size * (20e9 if self.is_gpu else 8e9) * self.bandwidth_scale

    def runs(self, groups: int, seconds: float) -> list[range]:
        """Cuts work-groups that take so long in all into launches that are short enough for a display's watchdog."""
        length = max(self.multiprocessors, ceil_div(groups, 1 + int(seconds / LONGEST_LAUNCH_SECONDS)))
        return [range(first, min(first + length, groups)) for first in range(0, groups, length)]

    @property
    def _counted_multiprocessors(self) -> int:
        return max(self.compute_units // self.units_in_multiprocessor, 1)

    @property
    def widest_float(self) -> torch.dtype:
        return torch.float64 if self.fp64 else torch.float32

    @property
    def group_size(self) -> int:
        """The local size of a kernel that has no reason to choose another: a power of two up to 256."""
        return min(256, 1 << self.work_group.bit_length() - 1)
