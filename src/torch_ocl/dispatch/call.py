"""One call that has no route yet."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch_ocl.dispatch.keys import Key
from torch_ocl.dispatch.schemas import Op
from torch_ocl.plan import Settings
from torch_ocl.plan.specs import Slots
from torch_ocl.runtime.devices import Device
from torch_ocl.runtime.native import core
from torch_ocl.runtime.untraced import untraced

Entry = TypeVar("Entry")
Handler = Callable[[list[Any]], Any]


@dataclass
class Call:
    """A route serves every later call with this signature, so it must not keep the Call, which holds tensors."""

    op: Op
    values: list[Any]
    device: Device
    overlaps: list[tuple[int, int, Any]]  # a written tensor's slot, another's, and a core.Overlap
    settings: Settings
    keys: Key  # those that may serve it
    forced: str | None  # how the user turned off a key that has an entry for the op
    slots: Slots = field(default_factory=Slots)
    declined: str | None = None  # why a higher key passed the call down
    invalid: str | None = None  # why a planner thinks that the CPU will raise
    build_failed: bool = False

    def handled_by(self, handler: Handler) -> Any:
        """The route to a Python function of the op's arguments."""
        return core.Route.handler(untraced(handler), self.guards)

    @property
    def guards(self) -> list[Any]:
        return [core.ScalarGuard(*guard) for guard in self.slots.guards]


def describe_entry(kind: str, function: Callable[..., Any]) -> str:
    plain = getattr(function, "func", function)  # through a functools.partial
    return f"{kind} in {plain.__module__}"


def look_up(table: Mapping[str, Entry], op: Op) -> tuple[Op, Entry] | None:
    """The op's own entry or its functional form's, with the op that it is written for."""
    for form in (op, op.functional):
        if form and form.name in table:
            return form, table[form.name]
    return None
