"""What the project asks of a vendor's or driver's target. The base class answers for any OpenCL 1.2 driver."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets import system_memory
from torch_ocl.targets.matrix_unit import MatrixUnit
from torch_ocl.targets.portable import extensions

if TYPE_CHECKING:
    import pyopencl as cl


@dataclass(frozen=True)
class Traits:
    """How the core must treat a driver."""

    calls_back: bool = True  # a long wait asks for a callback when its event ends
    hides_out_of_memory: bool = False  # it refuses a command with CL_OUT_OF_RESOURCES when memory is short
    launches_slowly: bool = False  # it does all of a launch's work in the caller's thread, so ours takes that over
    large_buffer_flags: int = 0  # they allow a buffer above the size that it reports as the largest
    counts_nanoseconds: bool = True  # in its event times; otherwise their unit is measured


class Target:
    name = "portable"
    platform = ""  # a part of the name of the OpenCL platform that it serves
    isa_name = ""  # what PYTORCH_OCL_LIMITS calls its instruction set
    matrix_units: Mapping[str, MatrixUnit] = MappingProxyType({})
    needs_trials = True  # what goes beyond OpenCL 1.2 must prove itself on the user's device
    unused_fields = 0  # that its header's STRUCT_START declares
    caches_programs = False  # the driver does, so neither our disk cache nor build processes would help
    reports_kernel_limits = True  # a built kernel's largest work-group and spills are to be believed
    spill_query = 0x11B4  # the clGetKernelWorkGroupInfo code for a kernel's spilled bytes: its private memory

    def describe(self, device: cl.Device, standard: Capabilities) -> Capabilities:
        """Corrects and completes what OpenCL's standard queries gave."""
        return extensions.describe(device, standard)

    def with_isa(self, device: Capabilities, isa: int) -> Capabilities:
        """The device with the features of this version of the instruction set."""
        return device

    def multiprocessor(self, isa: int) -> tuple[int, int]:
        """The compute units that its driver counts in one multiprocessor of a GPU, and the fp32 lanes in that."""
        return Capabilities.units_in_multiprocessor, Capabilities.multiprocessor_lanes

    def traits(self, device: Capabilities) -> Traits:
        return Traits()

    def free_memory(self, device: cl.Device, address: str | None) -> int | None:
        """The bytes that no program holds, if anything tells them. `address` is the card's on the bus."""
        free = system_memory.free_under_amdgpu(device, address)
        return system_memory.free_on_host() if free is None and system_memory.is_shared(device) else free

    def drives_display(self, address: str | None) -> bool:
        return system_memory.drives_display(address)

    def why_unusable(self, device: cl.Device) -> str | None:
        return None

    def is_repeat(self, device: cl.Device, offered: Sequence[cl.Device]) -> bool:
        """Whether another driver offers this hardware too, where neither a bus address nor the name shows it."""
        return False

    def build_options(self, device: Capabilities) -> list[str]:
        return []

    def header(self, device: Capabilities) -> str:
        """The template that begins every kernel."""
        return "targets/portable/header.cl"

    def variables(self, cache_folder: Path | None) -> dict[str, str]:
        """The environment in which the driver should start."""
        return {}

    def prepare(self, device: cl.Device) -> None:
        """Runs once for each device, before anything is built for it."""

    def binary_editor(self, source: str) -> Callable[[bytes], bytes] | None:
        """What the binary of this source must pass through before it can run."""
        return None
