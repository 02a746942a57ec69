"""The key set that routes each call below PyTorch's dispatcher."""

import enum
from collections.abc import Iterator
from contextlib import contextmanager

from torch_ocl.plan import Settings
from torch_ocl.runtime import settings


class Key(enum.Flag):
    """In order of priority, highest first."""

    UNDEFINED = 0
    BACKEND_SELECT = enum.auto()
    VERIFY = enum.auto()
    PROFILE = enum.auto()
    KERNEL = enum.auto()
    COMPOUND = enum.auto()
    FALLBACK = enum.auto()


ALWAYS_ON = Key.BACKEND_SELECT | Key.KERNEL | Key.COMPOUND | Key.FALLBACK


def active_keys(state: Settings) -> Key:
    return (ALWAYS_ON | Key(state.included_keys)) & ~Key(state.excluded_keys)


@contextmanager
def include(keys: Key) -> Iterator[None]:
    """Turns keys on for this thread, and for any backward pass that it starts meanwhile."""
    with settings.scoped(included_keys=settings.current().included_keys | keys.value):
        yield


@contextmanager
def exclude(keys: Key) -> Iterator[None]:
    """Turns keys off likewise, whatever includes them."""
    with settings.scoped(excluded_keys=settings.current().excluded_keys | keys.value):
        yield
