"""A small layer on a GPU, in one launch: a work-group keeps the weight in registers and takes one sequence."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.gemm import precision
from torch_ocl.kernels.copy import contiguous
from torch_ocl.ops.layers.recurrent import steps
from torch_ocl.ops.layers.recurrent.layer import Layer
from torch_ocl.plan import Builder, Capabilities, Kernel, Number, Scalar, Settings, View
from torch_ocl.plan.capabilities import FITTED_LANES, LONGEST_LAUNCH_SECONDS
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div
from torch_ocl.runtime.native import core

LARGE_GROUPS = (384, 512)
OTHER_REGISTERS = 44  # for all but the weight
_REGISTER_FILE = 64 << 10  # words in a multiprocessor, at most
_CELL_CYCLES = 700  # with the two barriers
_SLICES = (1, 2, 3, 4, 5, 8, 16)


@dataclass(frozen=True)
class Sharing:
    items: int
    slices: int  # work-items for each unit
    vectors: int  # of 4 along k, for each work-item
    seconds: float  # of a step


@functools.lru_cache(maxsize=1024)
def chosen(device: Capabilities, settings: Settings, layer: Layer) -> Sharing | None:
    """None where the weight does not fit, or another method is faster."""
    if not device.is_gpu or layer.has_projection or precision.must_split(settings, layer.dtype):
        return None
    best = min(_sharings(device, layer), key=lambda sharing: sharing.seconds, default=None)
    others = functools.partial(steps.step_seconds, Builder(device, settings), layer)  # may test the matrix units
    return best if best and best.seconds < core.call_unrecorded(others) else None


def serves(p: Builder, layer: Layer, length: int) -> bool:
    sharing = chosen(p.device, p.settings, layer)
    return sharing is not None and length * sharing.seconds <= LONGEST_LAUNCH_SECONDS


def take_steps(
    p: Builder,
    layer: Layer,
    numbers: tuple[Scalar | int, ...],
    h: View | None,
    carried: View | None,
    weight: View,
    named: tuple[tuple[str, View | None], ...],
) -> int:
    """Returns whether it did: a kernel that spills is planned again, for fewer registers, and may then not fit.

    `numbers` are the longest sequence's length and the tokens. `named` has cell.cl's tensors, and `last_carry`.
    """
    sharing = chosen(p.device, p.settings, layer)
    if sharing is None:
        return False
    (stage,) = layer.stages
    shape = {"SLICES": sharing.slices, "VECTORS": sharing.vectors}
    arguments: dict[str, Any] = {"bias": None, **dict(named)}
    p.launch(
        Kernel(
            "ops/layers/recurrent/resident_gpu.cl", **steps.cell_constants(p, layer, stage), **shape, IS_RESIDENT=True
        ),
        [layer.directions * layer.batch],
        [sharing.items],
        writes=("last_carry", *steps.written(layer)),
        first=h and contiguous(p, h),
        first_carry=carried and contiguous(p, carried),
        weight=weight,
        strides=weight.strides,
        directions=layer.directions,
        batch=layer.batch,
        units=stage.units,
        depth=stage.depth,
        steps=Number(numbers[0], torch.int64),
        tokens=Number(numbers[1], torch.int64),
        **arguments,
    )
    return True


def _sharings(device: Capabilities, layer: Layer) -> Iterator[Sharing]:
    (stage,), words = layer.stages, compute_dtype(layer.dtype).itemsize // 4
    all_registers = min(_REGISTER_FILE, 512 * device.registers)
    for items in (64, 128, 256, *LARGE_GROUPS * device.large_groups):
        for slices in (count for count in _SLICES if count * stage.units <= items <= device.work_group):
            vectors = ceil_div(stage.depth, 4 * slices)
            weights = 4 * vectors * stage.parts
            registers = words * (weights + OTHER_REGISTERS)
            local_bytes = 4 * words * (stage.parts * (items + 32 * slices + 32) + 4 * vectors * slices)
            if registers > min(device.registers, all_registers // items) or local_bytes > device.local_memory:
                continue
            turns = ceil_div(layer.directions * layer.batch, device.multiprocessors)
            issuing = max(items / FITTED_LANES, 1) * (words * weights + 8 * vectors)
            waiting = _CELL_CYCLES + 6 * slices * stage.parts
            rounds = ceil_div(turns, min(all_registers // (items * registers), 8))
            yield Sharing(items, slices, vectors, (turns * issuing + rounds * waiting) / device.cycles_per_second)
