"""Binary search of sorted rows."""

import torch

from torch_ocl.kernels.copy import contiguous
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import ceil_div


def search(
    p: Builder, ordered: View, values: View, goes_right: str, answer: str = "low", dtype: torch.dtype = torch.int64
) -> View:
    """An answer for each value, from its own row of `ordered`, or from the only one. search.cl explains the code."""
    out = p.empty(values.sizes, dtype)
    together = 1 if p.device.is_gpu else 8
    p.launch_each(
        Kernel("kernels/search.cl", goes_right=goes_right, answer=answer, together=together),
        ceil_div(out.numel, together),
        total=out.numel,
        steps=ordered.sizes[-1].bit_length(),
        sorted=contiguous(p, ordered),
        values=contiguous(p, values),
        out=out,
        length=ordered.sizes[-1],
        columns=Divisor(values.sizes[-1] if ordered.ndim > 1 else values.numel),
    )
    return out
