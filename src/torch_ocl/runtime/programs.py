"""Builds kernels, and keeps them in memory and on disk."""

from __future__ import annotations

import functools
import hashlib
import math
import time
import warnings
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from torch_ocl.plan import Capabilities
from torch_ocl.runtime import builders, cache, eviction, pocl, ptx
from torch_ocl.runtime.devices import Device
from torch_ocl.runtime.environment import log
from torch_ocl.runtime.templates import ProgramSpec, render

if TYPE_CHECKING:
    import pyopencl as cl


class BuildError(RuntimeError):
    """The driver could not build one of our kernels, or cannot run it with the work-group that it needs."""


# Never evicted: the core's plans hold these kernels' handles.
_kernels: dict[tuple[int, ProgramSpec], cl.Kernel] = {}
kernel_specs: dict[int, ProgramSpec] = {}  # by handle, for profiles

_COLD_SECONDS = 10  # after a program was missing from the cache, during which more are expected to be
_last_miss = -math.inf
_foreseen: set[tuple[int, ProgramSpec]] = set()
_underway: dict[str, Future[None]] = {}  # by cache key


def kernel_handle(device: Device, spec: ProgramSpec) -> int:
    key = (device.index, spec)
    if key not in _kernels:
        start = time.perf_counter()
        kernel_specs[_kernels.setdefault(key, _make_kernel(device, spec)).int_ptr] = spec
        log.debug("loaded %s %s in %.2f s", spec.name, dict(spec.kernel.constants), time.perf_counter() - start)
        eviction.trim_programs()
    return _kernels[key].int_ptr


def is_worth_foreseeing(device: Device) -> bool:
    """Whether programs that may be needed later are likely to need building, and can be built meanwhile."""
    return time.monotonic() < _last_miss + _COLD_SECONDS and builders.pool(device) is not None


def build_ahead(device: Device, specs: Iterable[ProgramSpec]) -> list[Future[None]]:
    """Has other processes put these programs in the disk cache. A failure shows when the kernel is asked for."""
    pool = builders.pool(device)
    if pool is None:
        return []
    options, futures = _options(device.hardware), []
    for spec in specs:
        if (device.index, spec) not in _kernels and (device.index, spec) not in _foreseen:
            _foreseen.add((device.index, spec))
            source = render(spec)
            key = _cache_key(device.hardware, options, source)
            if key not in _underway and not cache.read("programs", key):
                _note_miss()
                _underway[key] = pool.submit(functools.partial(_build_into_cache, key, source, options))
                futures.append(_underway[key])
    return futures


def _build_into_cache(key: str, source: str, options: list[str], build: builders.Build) -> None:
    binary = build(source, options)
    if binary and ptx.needs_retargeting(source):
        binary = ptx.retarget(binary.decode()).encode()
        build(binary, options)  # the driver keeps what it assembles
    if binary:
        cache.write("programs", key, binary)


def _note_miss() -> None:
    global _last_miss
    _last_miss = time.monotonic()


def _make_kernel(device: Device, spec: ProgramSpec) -> cl.Kernel:
    import pyopencl as cl

    source = render(spec)
    try:
        kernel = cl.Kernel(_program(device, source), spec.name)
    except (cl.Error, ValueError) as error:
        raise BuildError(_explain(device, spec, source, str(error))) from None
    allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle)
    needed = spec.local[0] * spec.local[1] * spec.local[2]
    if allowed < needed and not device.hardware.ptx:  # NVIDIA answers 256 whatever the kernel allows
        raise BuildError(_explain(device, spec, source, f"it allows {allowed} work-items, not {needed}"))
    return kernel


def _program(device: Device, source: str) -> cl.Program:
    import pyopencl as cl

    options = _options(device.hardware)
    # NVIDIA's compiler always logs something, even with -w.
    warnings.filterwarnings("ignore", "Non-empty compiler output", cl.CompilerWarning)

    def built(program: cl.Program) -> cl.Program:
        return program.build(options, cache_dir=False)  # type: ignore[arg-type]  # False turns PyOpenCL's cache off

    def from_source() -> cl.Program:
        return built(cl.Program(device.context, source))

    def from_binary(binary: bytes) -> cl.Program:
        return built(cl.Program(device.context, [device.handle], [binary]))

    # PoCL keeps its own cache, and asking it for a binary compiles the kernel a second time.
    if device.hardware.driver.startswith(pocl.PLATFORM):
        return from_source()
    key = _cache_key(device.hardware, options, source)
    if (ahead := _underway.pop(key, None)) and not ahead.cancel():
        ahead.result()
    if binary := cache.read("programs", key):
        try:
            return from_binary(binary)
        except cl.Error:
            log.info("the driver refused the cached program %s", key)
    _note_miss()
    program = from_source()
    binary = bytes(program.binaries[0])
    if ptx.needs_retargeting(source):
        binary = ptx.retarget(binary.decode()).encode()
        program = from_binary(binary)
    cache.write("programs", key, binary)
    return program


def _options(hardware: Capabilities) -> list[str]:
    return ["-cl-std=CL1.2", "-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * hardware.exact_divide


def _cache_key(hardware: Capabilities, options: list[str], source: str) -> str:
    editor = Path(ptx.__file__).read_bytes() if ptx.needs_retargeting(source) else None  # it shapes the binary too
    return hashlib.sha256(repr((hardware.name, hardware.driver, options, source, editor)).encode()).hexdigest()


def _explain(device: Device, spec: ProgramSpec, source: str, driver_log: str) -> str:
    log.debug("failed to build:\n%s\n%s", source, driver_log)
    causes = [line for line in driver_log.splitlines() if "error" in line.lower()][:3] or [driver_log[:300]]
    return (
        f"The driver of {device.hardware.name} could not build {spec.kernel.template}: {' '.join(causes)}\n"
        "Update the driver, or name the op in PYTORCH_OCL_FALLBACK_OP to run it on the CPU. "
        "PYTORCH_OCL_LOG=debug shows the source and the whole log, for a bug report."
    )
