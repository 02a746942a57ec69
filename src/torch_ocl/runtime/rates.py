"""Keeps a device's measurements on disk, and corrects the rates of its capabilities by them."""

import hashlib
import json
import math
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from torch_ocl.plan import Capabilities
from torch_ocl.plan.capabilities import FITTED_LANES
from torch_ocl.runtime import cache
from torch_ocl.runtime.environment import log
from torch_ocl.runtime.measurement import SOURCE, MeasurementError, Rates

FOLDER = "rates"
AGREEMENT = 2.5  # the fixed figures, on which the estimates were fitted, stand if a measurement is within this factor
# Until the next measurement, after one, two and more of them. A device that agrees waits the longest at once.
WAITING_SECONDS = (60, 3600, 86_400, 30 * 86_400)


class _Entry(NamedTuple):
    time: float
    flops: float
    bandwidth: float


def fixed(device: Capabilities) -> Rates:
    """What the driver's figures imply."""
    device = replace(device, arithmetic_scale=1.0, bandwidth_scale=1.0)
    lanes = FITTED_LANES if device.is_gpu else 2 * device.vector_width
    return Rates(2 * lanes * device.multiprocessors * device.cycles_per_second, device.bandwidth)


def corrected(device: Capabilities, rates: Rates) -> Capabilities:
    arithmetic, bandwidth = (_scale(rate / expected) for rate, expected in zip(rates, fixed(device), strict=True))
    return replace(device, arithmetic_scale=arithmetic, bandwidth_scale=bandwidth)


def current(device: Capabilities, measure: Callable[[], Rates]) -> Rates:
    """The best of the last few measurements, so that one on a busy device changes no plan, or does not for long."""
    history = _history(device)
    if _is_due(device, history):
        try:
            measured = measure()
        except MeasurementError as error:
            log.info("could not measure %s: %s", device.name, error)
        else:
            store(device, measured)
            history = _with(history, measured)  # the cache may be unusable
    return _best(history) if history else fixed(device)


def store(device: Capabilities, rates: Rates) -> None:
    log.debug("measured %s: %.3g FLOP/s and %.3g bytes/s", device.name, *rates)
    cache.write(FOLDER, _key(device), json.dumps(_with(_history(device), rates)).encode())


def forget() -> None:
    for folder in cache.existing(FOLDER):
        shutil.rmtree(folder, ignore_errors=True)


def _scale(ratio: float) -> float:
    """A power of two, so that small differences make no difference to plans."""
    return 1.0 if 1 / AGREEMENT <= ratio <= AGREEMENT else 2.0 ** round(math.log2(ratio))


def _is_due(device: Capabilities, history: list[_Entry]) -> bool:
    if not history:
        return True
    agrees = corrected(device, _best(history)) == corrected(device, fixed(device))
    return not 0 <= time.time() - history[-1].time < WAITING_SECONDS[-1 if agrees else len(history) - 1]


def _best(history: list[_Entry]) -> Rates:
    return Rates(max(entry.flops for entry in history), max(entry.bandwidth for entry in history))


def _history(device: Capabilities) -> list[_Entry]:
    return [_Entry(*entry) for entry in json.loads(cache.read(FOLDER, _key(device)) or b"[]")]


def _with(history: list[_Entry], rates: Rates) -> list[_Entry]:
    """Processes that start together slow each other, and count as one measurement."""
    new = _Entry(time.time(), *rates)
    if history and 0 <= new.time - history[-1].time < WAITING_SECONDS[0]:
        return [*history[:-1], _Entry(new.time, *_best([history[-1], new]))]
    return [*history, new][-len(WAITING_SECONDS) :]


def _key(device: Capabilities) -> str:
    parts = (device.name, device.driver, device.compute_units, device.clock_mhz, SOURCE.read_bytes())
    return hashlib.sha256(repr(parts).encode()).hexdigest()
