"""The accelerator "ocl" of Lightning's Trainer and of Fabric."""

import functools
import importlib
from typing import Any

import torch

from torch_ocl.compat import default_device
from torch_ocl.frontend import memory, selection


class OclAccelerator:
    """Each of Lightning's four packages has its own base class, which `for_package` adds."""

    package: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _create, (self.package,)  # `ddp_spawn` pickles it, and its class has no name to import

    def setup_device(self, device: torch.device) -> None:
        selection.set_device(device)

    def teardown(self) -> None:
        memory.empty_cache()

    def get_device_stats(self, device: selection.DeviceLike) -> dict[str, Any]:
        return memory.memory_stats(device)

    @staticmethod
    def name() -> str:
        return "ocl"

    @staticmethod
    def is_available() -> bool:
        return selection.is_available()

    @staticmethod
    def auto_device_count() -> int:
        return len(default_device.peers())

    @staticmethod
    def parse_devices(devices: Any) -> list[int]:
        """A count, -1 for all, or a list of indices; each also as text."""
        wanted = devices
        if isinstance(wanted, str):
            wanted = [int(part) for part in wanted.split(",") if part.strip()] if "," in wanted else int(wanted)
        if isinstance(wanted, int):
            wanted = default_device.peers() if wanted == -1 else range(wanted)
        indices, count = list(wanted), selection.device_count()
        are_present = all(isinstance(index, int) and 0 <= index < count for index in indices)
        if not (indices and are_present and len(set(indices)) == len(indices)):
            raise ValueError(f"devices={devices!r} must name different ocl devices, of which there are {count}")
        return indices

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[torch.device]:
        return [torch.device("ocl", index) for index in devices]


@functools.cache
def for_package(package: str) -> type:
    base = importlib.import_module(f"{package}.accelerators").Accelerator
    return type("OclAccelerator", (OclAccelerator, base), {"package": package, "__module__": __name__})


def _create(package: str) -> OclAccelerator:
    return for_package(package)()


def register(package: str, registry: Any) -> None:
    if "ocl" not in registry:
        registry.register("ocl", for_package(package), description="Any device with an OpenCL driver")
