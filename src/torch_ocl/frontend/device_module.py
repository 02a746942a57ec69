"""`torch.ocl`."""

import torch

from torch_ocl.runtime import devices
from torch_ocl.runtime.native import core

Stream = torch.Stream
Event = torch.Event


def device_count() -> int:
    return len(devices.all_devices())


def is_available() -> bool:
    return device_count() > 0


def current_device() -> int:
    return core.current_device()


def get_device_name(device: int | None = None) -> str:
    return devices.device(device).hardware.name


def synchronize(device: int | None = None) -> None:
    torch.accelerator.synchronize(device)


def manual_seed_all(seed: int) -> None:
    for index in range(core.MAX_DEVICES):
        core.default_generator(index).manual_seed(seed)


def _is_in_bad_fork() -> bool:
    return core.is_forked()
