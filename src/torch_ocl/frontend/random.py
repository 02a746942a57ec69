"""The default generators. Seeding starts no driver, since `torch.manual_seed` seeds every kind of device."""

from collections.abc import Iterable

import torch

from torch_ocl.frontend.selection import DeviceLike, device_count, index_of
from torch_ocl.runtime.native import core


def default_generator(device: DeviceLike = None) -> torch.Generator:
    return core.default_generator(index_of(device))


def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    return default_generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    default_generator(device).set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    core.default_generator(core.current_device()).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for index in range(core.MAX_DEVICES):
        core.default_generator(index).manual_seed(int(seed))


def seed() -> None:
    core.default_generator(core.current_device()).seed()


def seed_all() -> None:
    manual_seed_all(core.default_generator(0).seed())


def initial_seed() -> int:
    return core.default_generator(core.current_device()).initial_seed()
