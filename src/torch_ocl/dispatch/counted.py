"""A route through Python, for a call whose choice of solver is in doubt. The core neither counts nor swaps plans."""

import threading
from collections.abc import Sequence
from typing import Any

from torch_ocl.dispatch.call import Call
from torch_ocl.runtime import settings
from torch_ocl.tuning.doubts import Doubt

_handed_over = threading.local()


def route(call: Call, doubts: Sequence[Doubt], planned: Any) -> Any:
    """It calls the op again under a `revision`, which gives that call a signature, and so a plan, of its own."""
    op, unused = call.op, [(call.op, call.specs(), planned)]

    def count_and_call(values: list[Any]) -> Any:
        revision = 0
        for doubt in doubts:
            doubt.count_call()
            revision += doubt.has_new_choice
        _handed_over.routes, unused[:] = [] if revision else unused[:], []
        try:
            with settings.scoped(revision=revision):
                return op.call(values)
        finally:
            _handed_over.routes = []

    return call.handled_by(count_and_call)


def planned_route(call: Call) -> Any:
    """For the first inner call, which need not be planned twice. Otherwise None."""
    offered = getattr(_handed_over, "routes", [])
    return next((route for op, specs, route in offered if op is call.op and specs == call.specs()), None)
