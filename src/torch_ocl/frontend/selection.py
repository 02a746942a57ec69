"""Listing, describing and choosing devices."""

from dataclasses import asdict, dataclass
from typing import Any

import torch

from torch_ocl.plan import Capabilities
from torch_ocl.runtime import devices
from torch_ocl.runtime.native import core

DeviceLike = torch.device | str | int | None
DEVICE_TYPES = ("ocl",)  # as_cuda adds "cuda"


@dataclass(frozen=True)
class DeviceProperties(Capabilities):
    """A device's capabilities, also under the names that CUDA's properties have."""

    @property
    def total_memory(self) -> int:
        return self.memory

    @property
    def multi_processor_count(self) -> int:
        return self.compute_units


def unchecked_index(device: DeviceLike) -> int:
    """Starts no driver, so the device may not exist."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type not in DEVICE_TYPES:
            raise ValueError(f"Expected an ocl device, but got: {device}")
        device = device.index
    if device is None:
        return core.current_device()
    if not isinstance(device, int):
        raise TypeError(f"Expected a torch.device, a string or an index, but got: {device!r}")
    return device


def index_of(device: DeviceLike) -> int:
    return devices.device(unchecked_index(device)).index


def device_count() -> int:
    return len(devices.all_devices())


def is_available() -> bool:
    return device_count() > 0


def init() -> None:
    """Starts the current device now. Otherwise its first use does."""
    core.start(index_of(None))


def is_initialized() -> bool:
    return not core.is_forked() and any(map(core.is_started, range(core.MAX_DEVICES)))


def current_device() -> int:
    return core.current_device()


def set_device(device: DeviceLike) -> None:
    """A negative index does nothing."""
    if unchecked_index(device) >= 0:
        torch.accelerator.set_device_index(index_of(device))


class device:
    """Makes a device the current one for a block. A negative index or None does nothing."""

    def __init__(self, device: DeviceLike) -> None:
        self.index = -1 if device is None else unchecked_index(device)
        self._previous = -1

    def __enter__(self) -> None:
        if self.index >= 0:
            self._previous = current_device()
            set_device(self.index)

    def __exit__(self, *exception: Any) -> None:
        set_device(self._previous)


class device_of(device):
    """Makes a tensor's or storage's device the current one for a block, if it is an ocl device."""

    def __init__(self, holder: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(holder.device if holder.device.type == "ocl" else None)


def get_device_name(device: DeviceLike = None) -> str:
    return devices.device(unchecked_index(device)).hardware.name


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    return DeviceProperties(**asdict(devices.device(unchecked_index(device)).capabilities))
