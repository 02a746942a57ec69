"""Apple's driver in macOS."""

from torch_ocl.plan import Capabilities
from torch_ocl.targets.target import Target, Traits


class Apple(Target):
    name = "apple"
    platform = "Apple"

    def traits(self, device: Capabilities) -> Traits:
        """On Apple Silicon, event times are in the system's ticks, which last 41.7 ns on the M1."""
        return Traits(counts_nanoseconds=False)
