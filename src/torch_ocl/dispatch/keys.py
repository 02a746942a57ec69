"""The key set that routes each call below PyTorch's dispatcher."""

import enum
from contextlib import AbstractContextManager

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


def include(keys: Key) -> AbstractContextManager[None]:
    return settings.scoped(included_keys=settings.current().included_keys | keys.value)


def exclude(keys: Key) -> AbstractContextManager[None]:
    return settings.scoped(excluded_keys=settings.current().excluded_keys | keys.value)
