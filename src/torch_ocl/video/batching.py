"""Puts frames, which become ready in any order, into their places in batches."""

from collections.abc import Generator
from contextlib import closing

import numpy as np
import torch

from torch_ocl.video.frames import FrameBatch
from torch_ocl.video.interface import DeviceInterface
from torch_ocl.video.reading.pool import ReaderPool


def fill_batches(
    interface: DeviceInterface, pool: ReaderPool, positions: np.ndarray, batch_size: int, window: int
) -> Generator[FrameBatch, None, None]:
    """Each batch as soon as it and those before it are full, with at most `window` frames under way.

    Positions may repeat. They must ascend unless the window covers them all. With none, there is one empty batch.
    """
    count = len(positions)
    times = np.empty((2, count))
    if count == 0:
        yield FrameBatch(interface.allocate(0), *map(torch.from_numpy, times))
        return
    slots_by_position = np.argsort(positions, kind="stable")
    ascending = positions[slots_by_position]
    batches: dict[int, torch.Tensor] = {}
    missing: dict[int, int] = {}
    done = 0

    def place_of(slot: int) -> torch.Tensor:
        start = slot - slot % batch_size
        if start not in batches:
            missing[start] = min(batch_size, count - start)
            batches[start] = interface.allocate(missing[start])
        missing[start] -= 1
        return batches[start][slot - start]

    def horizon() -> int:
        return int(ascending[min(done + window, count) - 1])

    with closing(pool.read(np.unique(ascending), window, horizon)) as frames:
        for position, surface, pts_seconds, duration_seconds in frames:
            slots = slots_by_position[slice(*ascending.searchsorted((position, position + 1)))].tolist()
            first, *repeats = map(place_of, slots)
            interface.convert(surface, first)
            for repeat in repeats:
                repeat.copy_(first)
            for slot in slots:
                times[:, slot] = pts_seconds, duration_seconds
            while missing.get(done) == 0:
                del missing[done]
                yield FrameBatch(batches.pop(done), *map(torch.from_numpy, times[:, done : done + batch_size].copy()))
                done += batch_size
