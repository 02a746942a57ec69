"""Contiguous and channels-last tensors, both seen as [outer, *spatial, inner] so that one kernel serves them."""

import math
from typing import Any

from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import Shape, ceil_div

BUNDLE = 4  # planes in which a GPU's work-item takes the same element, and so finds its taps only once


def plane_arguments(source: View, out: View, rank: int, order: Shape) -> dict[str, Any]:
    """What planes.cl needs. Both tensors are dense in `order`."""
    return {
        "source": source,
        "source_sizes": source.sizes[-rank:],
        "out": out,
        "out_sizes": tuple(map(Divisor, out.sizes[-rank:])),
        "inner": Divisor(out.sizes[1] if out.ndim > 3 and order[-1] == 1 else 1),
    }


def launch_bundles(p: Builder, path: str, constants: dict[str, Any], **arguments: Any) -> None:
    """On a GPU. `arguments` include `plane_arguments`. Planes are bundled if that still fills the device."""
    out, inner = arguments["out"], arguments["inner"].value
    if not out.numel:
        return
    out_plane = math.prod(size.value for size in arguments["out_sizes"]) * inner
    planes = out.numel // out_plane
    fills_device = out.numel >= 4 * BUNDLE * p.device.group_size * p.device.multiprocessors
    held = BUNDLE if fills_device and 2 * planes > BUNDLE else 1
    p.launch_each(
        Kernel(path, held=held, **constants),
        ceil_div(planes, held) * out_plane,
        planes=planes,
        source_plane=math.prod(arguments["source_sizes"]) * inner,
        out_plane=out_plane,
        **arguments,
    )
