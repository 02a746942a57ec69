"""CPU generators that stand in for the device's, so that its seed decides a random op that falls back."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torch_ocl.dispatch.schemas import Op
from torch_ocl.runtime.native import core


@contextmanager
def seeded_cpu_generator(op: Op, values: list[Any]) -> Iterator[list[Any]]:
    """Gives the arguments for the CPU. The CPU's own random stream is left as it was."""
    if op.generator is not None:
        values = list(values)
        values[op.generator] = torch.Generator().manual_seed(_draw_seed(values[op.generator]))
        yield values
    elif op.is_random:
        state = torch.default_generator.get_state()
        torch.default_generator.manual_seed(_draw_seed(None))
        try:
            yield values
        finally:
            torch.default_generator.set_state(state)
    else:
        yield values


def _draw_seed(generator: torch.Generator | None) -> int:
    generator = generator or core.default_generator(core.current_device())
    if generator.device.type != "ocl":
        raise RuntimeError(f"Expected a 'ocl' device type for generator but found '{generator.device.type}'")
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    # Hashed, since the CPU's generator reads only a seed's low 32 bits.
    return int.from_bytes(hashlib.sha256(f"{generator.initial_seed()} {offset}".encode()).digest()[:8])
