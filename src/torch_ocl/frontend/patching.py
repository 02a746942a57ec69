"""Finds and replaces attributes of other libraries. They come and go between versions, so a missing one is no error."""

import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import wrapt

from torch_ocl.runtime.environment import log

_ABSENT = object()


def after_import(name: str, hook: Callable[[ModuleType], None]) -> None:
    """Calls the hook once the module is whole: now, later, or at the end of an import that is under way."""
    module = sys.modules.get(name)
    spec: Any = getattr(module, "__spec__", None)
    if module is None or not getattr(spec, "_initializing", False):
        wrapt.register_post_import_hook(hook, name)
        return

    # wrapt would call the hook at once. Clearing this flag is the only sign that importlib gives of the end.
    def set_attribute(_: Any, attribute: str, value: Any) -> None:
        kind.__setattr__(spec, attribute, value)
        if attribute == "_initializing" and not value and sys.modules.get(name) is module:
            hook(module)

    kind: Any = type(spec)
    spec.__class__ = type(kind.__name__, (kind,), {"__setattr__": set_attribute})


def find(target: str) -> tuple[Any, str] | None:
    """The owner and name of a target such as "torch.nn:DataParallel.forward", if it exists."""
    module, _, path = target.partition(":")
    owner_path, _, name = path.rpartition(".")
    try:
        owner = pkgutil.resolve_name(f"{module}:{owner_path}")
        getattr(owner, name)
    except (ImportError, AttributeError):
        log.debug("%s does not exist in this version, and is not patched", target)
        return None
    return owner, name


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = vars(owner).get(name, _ABSENT)  # a class may only inherit it
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if own is _ABSENT else setattr(owner, name, own)


def replace_imports(original: Any, value: Any) -> None:
    """Reaches the modules that have already run `from library import original`."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # vars() would load a lazy module
            names.update({name: value for name, bound in list(names.items()) if bound is original})
