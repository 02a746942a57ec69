"""Keeps the outcomes of trials, in which what we have not run on a kind of device proves itself there."""

import functools
import hashlib
from collections.abc import Callable

from torch_ocl.plan import Capabilities
from torch_ocl.runtime import cache
from torch_ocl.runtime.templates import PACKAGE

_FOLDER = "programs"  # so that they are trimmed and cleared with the programs that they judge

_known: dict[str, bool] = {}


def passes(device: Capabilities, subject: str, trial: Callable[[], bool]) -> bool:
    """Runs the trial once for each device, driver and version of our kernels. One that raises has no outcome."""
    key = hashlib.sha256(repr((device.name, device.driver, subject, _kernels_digest())).encode()).hexdigest()
    if key not in _known:
        stored = cache.read(_FOLDER, key)
        if stored is None:
            stored = b"passed" if trial() else b"failed"
            cache.write(_FOLDER, key, stored)
        _known[key] = stored == b"passed"
    return _known[key]


@functools.cache
def _kernels_digest() -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("*.cl")))).digest()
