"""What the project asks of a vendor's or driver's target. The base class answers for any OpenCL 1.2 driver."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.targets.matrix_unit import MatrixUnit

if TYPE_CHECKING:
    import pyopencl as cl


class Target:
    name = "portable"
    platform = ""  # a part of the name of the OpenCL platform that it serves
    isa_name = ""  # what PYTORCH_OCL_LIMITS calls its instruction set
    matrix_units: Mapping[str, MatrixUnit] = MappingProxyType({})  # a device that has one has those before it too
    caches_programs = False  # the driver does, so neither our disk cache nor build processes would help
    reports_kernel_limits = True  # a built kernel's largest work-group is to be believed

    def describe(self, device: cl.Device, standard: Capabilities) -> Capabilities:
        """Corrects and completes what OpenCL's standard queries gave."""
        return standard

    def with_isa(self, device: Capabilities, isa: int) -> Capabilities:
        """The device with the features of this version of the instruction set."""
        return device

    def multiprocessor(self, isa: int) -> tuple[int, int]:
        """The compute units that its driver counts in one multiprocessor of a GPU, and the fp32 lanes in that."""
        return Capabilities.units_in_multiprocessor, Capabilities.multiprocessor_lanes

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
