"""Tells how an op is routed, without running it."""

from dataclasses import dataclass

from torch_ocl.dispatch import names, text
from torch_ocl.dispatch.keys import Key
from torch_ocl.dispatch.routed_ops import is_routed
from torch_ocl.dispatch.schemas import find_op
from torch_ocl.runtime import settings, torch_internals


@dataclass(frozen=True)
class Route:
    """Of one overload, under the keys and settings in force. A planner may still decline a particular call."""

    op: str
    runs: str  # kernel, compound, "explicit fallback" and the like, unsupported, composite or native
    detail: str
    entries: dict[Key, str | None]  # empty for an op that never reaches the keys
    active: Key = Key.UNDEFINED
    key: Key | None = None  # the one that computes the result

    def __str__(self) -> str:
        if not self.entries:
            return f"{self.op}: {self.detail}"
        rows = [
            (key.name, "runs" if key == self.key else "on" if key in self.active else "off", entry or "-")
            for key, entry in self.entries.items()
        ]
        return text.table(f"{self.op}: {self.runs}", ["key", "state", "entry"], rows)


@dataclass(frozen=True)
class Explanation:
    routes: list[Route]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.routes))

    __repr__ = __str__


def explain(op: names.OpName) -> Explanation:
    """Each key's entry for an op, and which one runs. A name without an overload covers them all."""
    return Explanation([route_of(name) for name in names.overloads(op)])


def route_of(name: str) -> Route:
    from torch_ocl import ops  # with the planners, which `import torch_ocl` need not wait for
    from torch_ocl.dispatch import router
    from torch_ocl.dispatch.fallback import fallback

    if not is_routed(name):
        if torch_internals.has_kernel(name, "CompositeImplicitAutograd"):
            return Route(name, "composite", "PyTorch splits it into other ops before it reaches the device", {})
        if name.startswith("aten::"):
            return Route(name, "native", "a view, allocation or copy, which never falls back", {})
        return Route(name, "native", "its own library serves this device", {})
    ops.load()
    op = find_op(name)
    active, forced = router.keys_for(op, settings.current())
    entries = {key: catch_all.entry(op) for key, catch_all in router.CATCH_ALLS.items()}
    key = next((key for key in active & router.COMPUTING if entries[key]), None)
    if key is None:
        return Route(name, "unsupported", "no key can run it", entries, active)
    if key == Key.FALLBACK:
        kind, reason = ("forced", forced) if forced else fallback.standing_cause(op)
        return Route(name, f"{kind} fallback", reason, entries | {key: f"the CPU: {reason}"}, active, key)
    return Route(name, str(key.name).lower(), entries[key] or "", entries, active, key)
