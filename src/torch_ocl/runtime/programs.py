"""Builds one device's kernels, and keeps them in memory and on disk."""

from __future__ import annotations

import functools
import hashlib
import inspect
import math
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from torch_ocl import targets
from torch_ocl.plan import Capabilities
from torch_ocl.runtime import builders, cache, eviction
from torch_ocl.runtime.environment import log
from torch_ocl.runtime.templates import ProgramSpec, render

if TYPE_CHECKING:
    import pyopencl as cl

_COLD_SECONDS = 10  # after a program was missing from the cache, during which more are expected to be


class BuildError(RuntimeError):
    """The driver could not build one of our kernels, or cannot run it with the work-group that it needs."""


class ProgramCache:
    def __init__(self, handle: cl.Device, hardware: Capabilities, context: Callable[[], cl.Context]) -> None:
        self.specs: dict[int, ProgramSpec] = {}  # by kernel handle, for profiles
        self._handle, self._hardware, self._context = handle, hardware, context
        self._target = targets.of(hardware)
        self._options = ["-cl-std=CL1.2", "-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * hardware.exact_divide
        self._kernels: dict[ProgramSpec, cl.Kernel] = {}  # never evicted: the core's plans hold their handles
        self._prebuilt: set[ProgramSpec] = set()
        self._underway: dict[str, Future[None]] = {}  # by cache key
        self._last_miss = -math.inf

    @functools.cached_property
    def pool(self) -> builders.Pool | None:
        size = builders.pool_size(self._hardware)
        return builders.Pool(self._handle.platform.name, self._handle.name, size) if size else None

    @property
    def is_worth_prebuilding(self) -> bool:
        """Whether programs that may be needed later are likely to need building, and can be built meanwhile."""
        return time.monotonic() < self._last_miss + _COLD_SECONDS and self.pool is not None

    def kernel_handle(self, spec: ProgramSpec) -> int:
        if spec not in self._kernels:
            start = time.perf_counter()
            self.specs[self._kernels.setdefault(spec, self._make_kernel(spec)).int_ptr] = spec
            log.debug("loaded %s %s in %.2f s", spec.name, dict(spec.kernel.constants), time.perf_counter() - start)
            eviction.trim_programs()
        return self._kernels[spec].int_ptr

    def prebuild(self, specs: Iterable[ProgramSpec]) -> list[Future[None]]:
        """Has other processes put these programs in the disk cache. A failure shows when the kernel is asked for."""
        if self.pool is None:
            return []
        futures = []
        for spec in specs:
            if spec not in self._kernels and spec not in self._prebuilt:
                self._prebuilt.add(spec)
                source = render(spec)
                key = self._cache_key(source)
                if key not in self._underway and not cache.read("programs", key):
                    self._last_miss = time.monotonic()
                    futures.append(self.pool.submit(functools.partial(self._build_into_cache, key, source)))
                    self._underway[key] = futures[-1]
        return futures

    def _build_into_cache(self, key: str, source: str, build: builders.Build) -> None:
        binary = build(source, self._options)
        if binary and (edit := self._target.binary_editor(source)):
            binary = edit(binary)
            build(binary, self._options)  # the driver keeps what it assembles
        if binary:
            cache.write("programs", key, binary)

    def _make_kernel(self, spec: ProgramSpec) -> cl.Kernel:
        import pyopencl as cl

        source = render(spec)
        try:
            kernel = cl.Kernel(self._program(source), spec.name)
        except (cl.Error, ValueError) as error:
            raise self._error(spec, source, str(error)) from None
        allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._handle)
        if allowed < math.prod(spec.local) and self._target.reports_kernel_limits:
            raise self._error(spec, source, f"it allows {allowed} work-items, not {math.prod(spec.local)}")
        return kernel

    def _program(self, source: str) -> cl.Program:
        import pyopencl as cl

        if self._target.caches_programs:
            return self._build(source)
        key = self._cache_key(source)
        if (ahead := self._underway.pop(key, None)) and not ahead.cancel():
            ahead.result()
        if binary := cache.read("programs", key):
            try:
                return self._build(binary)
            except cl.Error:
                log.info("the driver refused the cached program %s", key)
        self._last_miss = time.monotonic()
        program = self._build(source)
        binary = bytes(program.binaries[0])
        if edit := self._target.binary_editor(source):
            binary = edit(binary)
            program = self._build(binary)
        cache.write("programs", key, binary)
        return program

    def _build(self, code: str | bytes) -> cl.Program:
        import pyopencl as cl

        warnings.filterwarnings("ignore", "Non-empty compiler output", cl.CompilerWarning)  # some log even with -w
        context = self._context()
        program = cl.Program(context, code) if isinstance(code, str) else cl.Program(context, [self._handle], [code])
        return program.build(self._options, cache_dir=False)  # type: ignore[arg-type]  # False: no PyOpenCL cache

    def _cache_key(self, source: str) -> str:
        edit = self._target.binary_editor(source)
        editor = edit and Path(inspect.getfile(edit)).read_bytes()  # it shapes the binary too
        parts = (self._hardware.name, self._hardware.driver, self._options, source, editor)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _error(self, spec: ProgramSpec, source: str, driver_log: str) -> BuildError:
        log.debug("failed to build:\n%s\n%s", source, driver_log)
        causes = [line for line in driver_log.splitlines() if "error" in line.lower()][:3] or [driver_log[:300]]
        return BuildError(
            f"The driver of {self._hardware.name} could not build {spec.kernel.template}: {' '.join(causes)}\n"
            "Update the driver, or name the op in PYTORCH_OCL_FALLBACK_OP to run it on the CPU. "
            "PYTORCH_OCL_LOG=debug shows the source and the whole log, for a bug report."
        )
