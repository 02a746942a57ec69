"""One row of the table."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Patch(NamedTuple):
    target: str  # "module:attribute"; a version that lacks it is left alone
    versions: str  # in which we have seen the need
    why: str
    change: Callable[[Any], Any]  # given the target, returns its replacement, or None having used it as a hook
    is_imported_by_name: bool = False
