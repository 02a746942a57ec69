"""One call that has no route yet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch_ocl.dispatch.keys import Key
from torch_ocl.dispatch.schemas import Op
from torch_ocl.plan import Scalar, Settings, View
from torch_ocl.plan.specs import Guard
from torch_ocl.runtime.devices import Device
from torch_ocl.runtime.native import core
from torch_ocl.runtime.untraced import untraced

Entry = TypeVar("Entry")
Handler = Callable[[list[Any]], Any]
Place = tuple[int, int]  # an argument's index, and a position in its list or -1


@dataclass
class Call:
    """A route serves every later call with this signature, so it must not keep the Call, which holds tensors."""

    op: Op
    values: list[Any]
    device: Device
    tensor_places: list[Place]  # by slot, as the core numbers them
    scalar_places: list[Place]
    overlaps: list[tuple[int, int, Any]]  # a written tensor's slot, another's, and a core.Overlap
    settings: Settings
    keys: Key  # those that may serve it
    forced: str | None  # how the user turned off a key that has an entry for the op
    scalar_guards: list[Guard] = field(default_factory=list)
    declined: str | None = None  # why a higher key passed the call down
    invalid: str | None = None  # why a planner thinks that the CPU will raise
    build_failed: bool = False

    def handled_by(self, handler: Handler) -> Any:
        """The route to a Python function of the op's arguments."""
        return core.Route.handler(untraced(handler), self.guards)

    @property
    def guards(self) -> list[Any]:
        return [core.ScalarGuard(*guard) for guard in self.scalar_guards]

    def specs(self) -> list[Any]:
        """The arguments as a planner sees them."""
        found: dict[Place, View | Scalar] = {}
        for slot, place in enumerate(self.tensor_places):
            found[place] = View.of(value_at(self.values, place), slot)
        for slot, place in enumerate(self.scalar_places):
            found[place] = Scalar.of(value_at(self.values, place), slot, self.scalar_guards)
        return [
            tuple(found.get((index, position), item) for position, item in enumerate(value))
            if isinstance(value, list)
            else found.get((index, -1), value)
            for index, value in enumerate(self.values)
        ]


def value_at(values: Sequence[Any], place: Place) -> Any:
    index, position = place
    return values[index] if position < 0 else values[index][position]


def describe_entry(kind: str, function: Callable[..., Any]) -> str:
    plain = getattr(function, "func", function)  # through a functools.partial
    return f"{kind} in {plain.__module__}"


def look_up(table: Mapping[str, Entry], op: Op) -> tuple[Op, Entry] | None:
    """The op's own entry or its functional form's, with the op that it is written for."""
    for form in (op, op.functional):
        if form and form.name in table:
            return form, table[form.name]
    return None
