"""`torch.backends.ocl`: the settings of matmul precision and tuning."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from torch_ocl.frontend import selection
from torch_ocl.plan.settings import Precision
from torch_ocl.runtime import settings

_LEVELS: dict[str, Precision] = {"default": "default", "medium": "default", "high": "high", "highest": "highest"}


def _level(name: Any) -> Precision:
    if not isinstance(name, str) or name.lower() not in _LEVELS:
        raise ValueError(f"Unknown matmul precision {name!r}; the choices are default (or medium), high, highest")
    return _LEVELS[name.lower()]


def _flag(name: str) -> property:
    def change(_: Any, value: bool) -> None:
        if value not in (True, False):
            raise TypeError(f"torch.backends.ocl.{name} must be True or False, not {value!r}")
        settings.change(**{name: bool(value)})

    return property(lambda _: getattr(settings.current(), name), change)


class BackendModule(ModuleType):
    emulate_passes = _flag("emulate_passes")
    benchmark = _flag("benchmark")

    @property
    def workspace_limit(self) -> int | None:
        return settings.current().workspace_limit

    @workspace_limit.setter
    def workspace_limit(self, limit: int | None) -> None:
        if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int)):
            raise TypeError(f"torch.backends.ocl.workspace_limit must be a number of bytes or None, not {limit!r}")
        if limit is not None and limit < 0:
            raise ValueError(f"torch.backends.ocl.workspace_limit cannot be negative, but is {limit}")
        settings.change(workspace_limit=limit)

    @staticmethod
    def is_built() -> bool:
        return True

    @staticmethod
    def is_available() -> bool:
        return selection.is_available()

    @staticmethod
    def get_mat_mul_precision() -> Precision:
        state = settings.current()
        return state.precision or state.torch_precision

    @staticmethod
    def set_mat_mul_precision(precision: str | None) -> None:
        """Sets the level for the whole process. None follows `torch.set_float32_matmul_precision` again."""
        settings.change(precision=None if precision is None else _level(precision))

    @staticmethod
    @contextmanager
    def mat_mul_precision(precision: str) -> Iterator[None]:
        """Sets the level for this thread, and for any backward pass that it starts inside the block."""
        with settings.scoped(precision=_level(precision)):
            yield

    def __setattr__(self, name: str, value: Any) -> None:
        # A misspelt setting would otherwise be accepted and do nothing.
        if not name.startswith("_") and not hasattr(self, name):
            raise AttributeError(
                f"torch.backends.ocl has no setting {name!r}; it has benchmark, emulate_passes and workspace_limit"
            )
        super().__setattr__(name, value)


backend_module = BackendModule("torch.backends.ocl", __doc__)
