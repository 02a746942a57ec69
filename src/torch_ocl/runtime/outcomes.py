"""Keeps the outcomes of trials, in which what we have not run on a kind of device proves itself there."""

import functools
import hashlib
from collections.abc import Callable

from torch_ocl.plan import Capabilities
from torch_ocl.runtime import cache
from torch_ocl.runtime.templates import PACKAGE

_FOLDER = "programs"  # so that they are trimmed and cleared with the programs that they judge

_PASSED, _FAILED, _BEGUN = b"passed", b"failed", b"."
_MOST_ATTEMPTS = 2

_known: dict[str, bool] = {}


def passes(device: Capabilities, subject: str, trial: Callable[[], bool]) -> bool:
    """Runs the trial once for each device, driver and version of our kernels. One that raises has no outcome."""
    key = hashlib.sha256(repr((device.name, device.driver, subject, _kernels_digest())).encode()).hexdigest()
    if key not in _known:
        _known[key] = _outcome(key, trial) == _PASSED
    return _known[key]


def _outcome(key: str, trial: Callable[[], bool]) -> bytes:
    """Each attempt leaves a mark first, so that a trial which crashes the driver does not crash every process."""
    stored = cache.read(_FOLDER, key) or b""
    if stored in (_PASSED, _FAILED) or stored.count(_BEGUN) >= _MOST_ATTEMPTS:
        return stored
    cache.write(_FOLDER, key, stored + _BEGUN)
    try:
        stored = _PASSED if trial() else _FAILED
    finally:
        cache.write(_FOLDER, key, stored)
    return stored


@functools.cache
def _kernels_digest() -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("*.cl")))).digest()
