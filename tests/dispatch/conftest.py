import pytest
import torch

from torch_ocl import ops
from torch_ocl.dispatch.fallback import reports
from torch_ocl.plan import table
from torch_ocl.runtime.native import core


@pytest.fixture(autouse=True)
def nothing_has_warned(monkeypatch):
    monkeypatch.setattr(reports, "_warned", set())


@pytest.fixture
def override():
    """Frees ops for a test's own planners, routines or decompositions, and afterwards restores the real ones."""
    ops.load()
    saved = dict(table.KERNELS), dict(table.COMPOUNDS)

    def free(*names):
        for registry in (table.KERNELS, table.COMPOUNDS):
            for name in [name for name in registry if name.partition("::")[2].partition(".")[0].rstrip("_") in names]:
                del registry[name]
        core.clear_routes()

    yield free
    for registry, entries in zip((table.KERNELS, table.COMPOUNDS), saved, strict=True):
        registry.clear()
        registry.update(entries)
    core.clear_routes()


@pytest.fixture
def library(override):
    """Another library, whose ops are `torch.ops.other`."""
    with torch.library._scoped_library("other", "FRAGMENT") as defined:
        yield defined
