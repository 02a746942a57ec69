"""Seeing, forbidding and forcing the ops that run on the CPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from torch_ocl.dispatch import names
from torch_ocl.dispatch.fallback import reports
from torch_ocl.dispatch.fallback.reports import FallbackWarning, Report, Row, report
from torch_ocl.runtime import environment, settings

__all__ = ["FallbackWarning", "Report", "Row", "forbid", "force", "report"]

_FORCE_VARIABLE = "PYTORCH_OCL_FALLBACK_OP"


def forbid() -> AbstractContextManager[None]:
    """Any fallback of this thread, or of a backward pass that it starts, raises NotImplementedError."""
    return settings.scoped(forbid_fallback=True)


def force(*ops: names.OpName) -> AbstractContextManager[None]:
    """These ops run on the CPU, with their in-place and out= forms. A name without an overload covers them all."""
    return _forcing({names.forcible(op) for op in ops})


@contextmanager
def _forcing(ops: set[str]) -> Iterator[None]:
    with settings.scoped(forced_ops=settings.current().forced_ops | ops):
        yield


def _read_environment() -> None:
    environment.boolean(reports.DEBUG_VARIABLE)  # each fallback reads these two, but a bad value should stop us now
    environment.boolean(reports.ENABLE_VARIABLE)
    forced = map(names.qualify, environment.items(_FORCE_VARIABLE))
    try:
        # Another library's op may not be defined yet.
        checked = frozenset(names.forcible(name) if name.startswith("aten::") else name for name in forced)
    except ValueError as error:
        raise ValueError(f"{_FORCE_VARIABLE}: {error}") from None
    settings.change(forced_ops=checked)
