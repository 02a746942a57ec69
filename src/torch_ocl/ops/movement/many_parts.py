"""`cat` of a long list whose parts are laid out as the result is. It is planned by a few sums for each part."""

import itertools
import math
from collections.abc import Sequence

import torch

from torch_ocl.kernels.batch import MOST_JOBS
from torch_ocl.plan import Builder, Kernel, View
from torch_ocl.plan.layout import ceil_div, is_dense_in
from torch_ocl.plan.specs import MAX_ALIGNMENT
from torch_ocl.runtime.parameters import NARROW_INDEX_LIMIT

_CPU_CHUNK = 4096  # words for each work-item
_SHARED_BYTES = 64  # of the arguments that no part owns


def applies(out: View, parts: Sequence[View]) -> bool:
    order = out.order
    return len(parts) > MOST_JOBS and all(
        part.dtype == out.dtype and not (part.is_conj or part.is_neg) and is_dense_in(part.sizes, part.strides, order)
        for part in parts
    )


def concatenate(p: Builder, out: View, dim: int, parts: Sequence[View]) -> None:
    """Each part is as many rows of bytes as the result, whose rows hold theirs side by side."""
    step, total = out.strides[dim] * out.dtype.itemsize, out.numel * out.dtype.itemsize
    pitch = step * out.sizes[dim]
    if total == 0:
        return
    rows, target = total // pitch, _as_bytes(out, total)
    filled = [(part, part.sizes[dim] * step) for part in parts if part.sizes[dim]]
    part_bytes = 16 + 3 * (8 if total >= NARROW_INDEX_LIMIT else 4)
    capacity = min(MOST_JOBS, (p.device.argument_bytes - _SHARED_BYTES) // part_bytes)
    names = [f"part{index}" for index in range(capacity)]
    local, chunk = (p.device.group_size, 1) if p.device.is_gpu else (1, _CPU_CHUNK)
    start = 0
    for first in range(0, len(filled), capacity):
        own = filled[first : first + capacity]
        own += [(own[0][0], 0)] * (capacity - len(own))  # spare ones get no work
        lengths = [length for _, length in own]
        word = math.gcd(MAX_ALIGNMENT, start, pitch * (rows > 1), *lengths, *(part.alignment for part, _ in own))
        *starts, start = itertools.accumulate(lengths, initial=start)
        counts = (ceil_div(rows * length // word, local * chunk) for length in lengths)
        *first_groups, groups = itertools.accumulate(counts, initial=0)
        p.launch(
            Kernel("ops/movement/many_parts.cl", WORD=word, CHUNK=chunk),
            [groups],
            [local],
            writes=("out",),
            out=target,
            **{name: _as_bytes(part, rows * length) for name, (part, length) in zip(names, own, strict=True)},
            rows=rows,
            pitch=pitch,
            first_groups=tuple(first_groups),
            starts=tuple(starts),
            lengths=tuple(lengths),
        )


def _as_bytes(tensor: View, count: int) -> View:
    return View(tensor.memory, torch.uint8, (count,), (1,), tensor.byte_offset)
