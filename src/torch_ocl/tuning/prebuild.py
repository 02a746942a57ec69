"""Builds the programs of many plans at once, before they are needed."""

from collections.abc import Iterable, Iterator
from concurrent.futures import wait

from torch_ocl.plan import Capabilities, Plan
from torch_ocl.runtime import devices
from torch_ocl.runtime.parameters import Packer
from torch_ocl.runtime.templates import ProgramSpec


def prebuild(plans: Iterable[Plan | None], seconds: float | None = None, index: int | None = None) -> None:
    """Waits for at most `seconds`, and the rest go on meanwhile. A failure shows when its plan is compiled."""
    device = devices.device(index)
    wait(device.programs.prebuild(programs_of(filter(None, plans), device.capabilities)), seconds)


def programs_of(plans: Iterable[Plan], capabilities: Capabilities) -> Iterator[ProgramSpec]:
    """Each one once."""
    seen = set()
    for launch in (launch for plan in plans for launch in plan.launches):
        spec = ProgramSpec.of(launch, Packer.pack(launch, "Find"), capabilities)
        if spec not in seen:
            seen.add(spec)
            yield spec
