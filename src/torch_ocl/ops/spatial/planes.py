"""Contiguous and channels-last tensors, both seen as [outer, *spatial, inner] so that one kernel serves them."""

from typing import Any

from torch_ocl.plan import Divisor, View
from torch_ocl.plan.layout import Shape


def plane_arguments(source: View, out: View, rank: int, order: Shape) -> dict[str, Any]:
    """What planes.cl needs. Both tensors are dense in `order`."""
    return {
        "source": source,
        "source_sizes": source.sizes[-rank:],
        "out": out,
        "out_sizes": tuple(map(Divisor, out.sizes[-rank:])),
        "inner": Divisor(out.sizes[1] if out.ndim > 3 and order[-1] == 1 else 1),
    }
