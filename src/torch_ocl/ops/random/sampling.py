"""The skeleton of random ops: C statements applied to each element, with random numbers at hand."""

from collections.abc import Mapping
from typing import Any, Literal

import torch

from torch_ocl.kernels.copy import copy
from torch_ocl.plan import Builder, Kernel, Number, Philox, Scalar, View
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div
from torch_ocl.plan.specs import MAX_ALIGNMENT

Draw = Literal["uniform", "normal", "trial", "word", "stream"]

COUNTERS = 4  # by which a launch moves the generator on
STAGED_ELEMENTS = 1 << 14  # for each multiprocessor, from which 64-bit results are stored through local memory
STREAM_LENGTH = 128  # Philox blocks that a rejection sampler may use for one element


def sample(
    p: Builder,
    code: str,
    draw: Draw,
    compute: torch.dtype,
    outputs: Mapping[str, View],
    inputs: Mapping[str, View | Scalar | float],
    *,
    is_fine: bool = False,
    **arguments: Any,
) -> View:
    """Runs `code` with each operand as a variable of type T, and returns the first output.

    The variable named by `draw` is `uniform` in [0, 1), `normal`, a `trial` that succeeds with the chance that a
    `threshold` gives, a 64-bit `word` for the functions of variates.cl, or the `stream` that those of rejection.cl
    take. A float32 `uniform` or `normal` comes from 24 random bits, or from 64 if it `is_fine`. The numbers depend on
    the generator and on the `element`'s place in memory, not on the device.
    """
    first = next(iter(outputs.values()))
    compute = compute_dtype(compute)
    p.check_dtype(compute)
    layout = first if _is_flat(first, first) else p.empty(first.sizes, first.dtype, first.order)

    def scratch(dtype: torch.dtype) -> View:
        return p.empty_strided(layout.sizes, layout.strides, dtype)

    written = {name: output if _is_flat(output, layout) else scratch(output.dtype) for name, output in outputs.items()}
    read, numbers = {}, {}
    for name, value in inputs.items():
        if isinstance(value, View):
            read[name] = value if _is_flat(value, layout) else copy(p, scratch(value.dtype), value)
        else:
            numbers[name] = Number(value, compute)
    tensors = written | read
    widest = max(tensor.dtype.itemsize for tensor in tensors.values())
    width = 1 if draw == "stream" else 8 if widest <= 2 else 4
    is_large = first.numel >= STAGED_ELEMENTS * p.device.multiprocessors
    kernel = Kernel(
        "ops/random/sampling.cl",
        code=code,
        draw=draw,
        is_fine=is_fine and compute == torch.float32,
        compute=compute,
        outputs=tuple(written),
        inputs=tuple(read),
        width=width,
        is_staged=p.device.is_gpu and is_large and width * first.dtype.itemsize == 32 and len(written) == 1,
    )
    p.launch_each(
        kernel,
        ceil_div(first.numel, width),
        writes=[f"{name}_data" for name in written],
        elements=first.numel,
        philox=Philox(STREAM_LENGTH if draw == "stream" else COUNTERS),
        **{f"{name}_data": tensor for name, tensor in tensors.items()},
        **numbers,
        **arguments,
    )
    for name, output in outputs.items():
        if written[name] is not output:
            copy(p, output, written[name])
    return first


def trial_threshold(chance: float) -> Number:
    return Number(int(chance * 2**63), torch.int64)


def _is_flat(tensor: View, layout: View) -> bool:
    is_alike = tensor.sizes == layout.sizes and tensor.has_strides(layout.strides)
    return is_alike and tensor.is_dense and tensor.alignment == MAX_ALIGNMENT
