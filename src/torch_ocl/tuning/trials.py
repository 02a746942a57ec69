"""A path that we have not run on hardware serves only where it proves right, and faster than the portable one."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

from torch_ocl import targets
from torch_ocl.plan import Builder, Capabilities
from torch_ocl.runtime import devices, outcomes
from torch_ocl.runtime.environment import log
from torch_ocl.runtime.native import core
from torch_ocl.runtime.programs import BuildError
from torch_ocl.tuning.checker import WrongResult

LEAST_SPEEDUP = 1.1  # more than the noise of a timing

# Given a device's index, it raises WrongResult, or returns the portable path's time over its own.
Trial = Callable[[int], float]


def are_needed(device: Capabilities) -> bool:
    return targets.of(device).needs_trials and not device.emulates_units


def passes(p: Builder, subject: str, trial: Trial) -> bool:
    """A device that is not here, such as a profile or one in the find-db, is taken to pass."""
    if p.settings.deterministic:  # no timing may decide its bits
        return False
    device = _present(p.device)
    if device is None:
        return True
    try:
        return outcomes.passes(p.device, subject, lambda: _judge(subject, trial, device))
    except torch.OutOfMemoryError:
        log.info("no memory for the trial of %s", subject)
        return False


def _present(wanted: Capabilities) -> devices.Device | None:
    """Of twins, the current one."""
    real = (device for device in devices.all_devices() if not device.profile)
    alike = (device for device in real if _identity(device.capabilities) == _identity(wanted))
    return min(alike, key=lambda device: device.index != core.current_device(), default=None)


def _identity(device: Capabilities) -> tuple[str, str, str]:
    return device.name, device.driver, device.matrix_units


def _judge(subject: str, trial: Trial, device: devices.Device) -> bool:
    """In a thread of its own, under none of the user's modes or limits, and apart from their kernels' errors."""
    try:
        with ThreadPoolExecutor(1) as thread:
            speedup = thread.submit(trial, device.index).result()
    except (WrongResult, BuildError) as error:
        cause = str(error).splitlines()[0]
        warnings.warn(f"{device.hardware.name} will not use {subject}, which failed a trial: {cause}", stacklevel=1)
        return False
    log.info("%s ran at %.2f times the speed of the portable path", subject, speedup)
    return speedup >= LEAST_SPEEDUP
