"""Takes from a device those features beyond OpenCL 1.2 that do not give the right answers on it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from torch_ocl import targets
from torch_ocl.plan import Capabilities, Kernel
from torch_ocl.runtime import outcomes
from torch_ocl.runtime.environment import log
from torch_ocl.runtime.programs import BuildError, ProgramCache
from torch_ocl.runtime.templates import ProgramSpec

if TYPE_CHECKING:
    import pyopencl as cl

FEATURES = ("shuffle_width", "float_atomics", "packed_dots", "native_half")
_COUNT = 1 << 16  # work-items: one for each fp16 number


def proved(device: Capabilities, programs: ProgramCache, context: Callable[[], cl.Context]) -> Capabilities:
    claimed = [name for name in FEATURES if getattr(device, name)]

    def with_only(kept: Collection[str]) -> Capabilities:
        absent: dict[str, Any] = {name: getattr(Capabilities, name) for name in claimed if name not in kept}
        return replace(device, **absent)

    def work(names: Collection[str]) -> bool:
        subject = " ".join(f"{name}={getattr(device, name)}" for name in names)
        return outcomes.passes(device, subject, lambda: _is_right(with_only(names), programs, context()))

    if not claimed or not targets.of(device).needs_trials or work(claimed):
        return device
    kept = [name for name in claimed if work([name])]
    log.info("%s does without %s", device.name, ", ".join(name for name in claimed if name not in kept))
    return with_only(kept)


def program(device: Capabilities) -> ProgramSpec:
    """UNIT_DTYPE brings fp16's conversions, though it has no such tensor."""
    local = (device.group_size, 1, 1)
    return ProgramSpec(Kernel("runtime/features.cl", UNIT_DTYPE="float16"), (), local, False, device)


def _is_right(device: Capabilities, programs: ProgramCache, context: cl.Context) -> bool:
    halves = np.arange(_COUNT, dtype=np.uint16).view(np.float16)
    # Every other pair is subnormal, which some instructions take for zero. Their dots are exact.
    whole = np.random.default_rng(0).integers(1, 32, (_COUNT, 2))
    pairs = (whole * np.where(np.arange(_COUNT) % 4 == 0, 2.0**-24, 1)[:, None]).astype(np.float16)
    with np.errstate(all="ignore"):
        decoded = halves.astype(np.float32)
        ties = (decoded + np.roll(decoded, -1)) / 2
        rounded = ties.astype(np.float16)
    try:
        out = _run(device, programs, context, pairs, ties)
    except BuildError as error:
        log.info("%s", error)
        return False

    items, width = np.arange(_COUNT), device.shuffle_width or 1
    sources = items // width * width + (5 * items + 3) % width
    totals = np.bincount(items % 2, items % device.group_size)
    dots = (pairs.astype(np.float64) * pairs[items ^ 1]).sum(1) + 2.0**-24
    is_right = {
        "shuffle_width": np.array_equal(out[0], pairs.view(np.uint32)[sources, 0]),
        "float_atomics": np.array_equal(out[1, :2].view(np.float32), totals),
        "packed_dots": np.allclose(out[2].view(np.float32), dots, rtol=2e-7, atol=0),
        "native_half": np.array_equal(out[3].view(np.float32), decoded, equal_nan=True)
        and np.array_equal(out[4].astype(np.uint16).view(np.float16), rounded, equal_nan=True),
    }
    return all(is_right[name] for name in FEATURES if getattr(device, name))


def _run(device: Capabilities, programs: ProgramCache, context: cl.Context, *inputs: np.ndarray) -> np.ndarray:
    """On a queue and buffers of its own, so that the user's streams and statistics see nothing of it."""
    import pyopencl as cl

    spec = program(device)
    kernel, queue = cl.Kernel.from_int_ptr(programs.kernel_handle(spec)), cl.CommandQueue(context)
    out = np.zeros((5, _COUNT), np.uint32)
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in (*inputs, out)]
    kernel.set_args(*buffers)
    cl.enqueue_nd_range_kernel(queue, kernel, (_COUNT, 1, 1), spec.local)
    cl.enqueue_copy(queue, out, buffers[-1])
    return out
