"""Launches that run or not by a count on the device, so that the host never waits to choose."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from torch_ocl.plan import Builder, Kernel, Launch, View


@dataclass(frozen=True)
class Tally:
    """An int32 count. A kernel with barriers must not change it while it depends on it."""

    count: View
    limit: int

    def within_limit(self, p: Builder) -> contextlib.AbstractContextManager[None]:
        return self._only(p, when_over=False)

    def over_limit(self, p: Builder) -> contextlib.AbstractContextManager[None]:
        return self._only(p, when_over=True)

    @contextlib.contextmanager
    def _only(self, p: Builder, when_over: bool) -> Iterator[None]:
        first = len(p.launches)
        yield
        p.launches[first:] = [self._wrapped(launch, when_over) for launch in p.launches[first:]]
        p.derived.clear()  # a copy that may not have been made cannot be shared

    def _wrapped(self, launch: Launch, when_over: bool) -> Launch:
        inner = launch.kernel
        constants = dict(inner.constants) | {"kernel_name": inner.name, "conditional_template": inner.template}
        kernel = Kernel("conv/solvers/conditional.cl", when_over=when_over, **constants)
        arguments = launch.arguments | {"tally": self.count, "tally_limit": self.limit}
        return replace(launch, kernel=kernel, arguments=arguments)
