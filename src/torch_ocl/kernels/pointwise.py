"""The pointwise skeleton: C statements applied to each element, for any strides and broadcasting."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.plan import Builder, Divisor, Kernel, Number, Scalar, Tensor
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import Shape, ceil_div, coalesce, round_up

Operand = Tensor | Scalar | float

CPU_CHUNK = 8192  # elements for each work-item


@dataclass(frozen=True)
class Access:
    """How the template reaches one operand."""

    name: str
    is_output: bool
    dtype: torch.dtype  # as the statements see it
    inner: str  # along the innermost dimension: dense, broadcast or strided; or a number, the same everywhere


def map_elements(
    p: Builder,
    code: str,
    compute: torch.dtype,
    outputs: Mapping[str, Tensor],
    inputs: Mapping[str, Operand],
    *,
    own_type: Collection[str] = (),
    includes: tuple[str, ...] = (),
    vectors: bool = False,
    **arguments: Any,
) -> None:
    """Runs `code`, such as "out = a + b;", with each operand as a variable of type T: `compute`'s value type.

    Inputs broadcast to the outputs' sizes. Operands named in `own_type` keep their own value type. `includes` are
    templates of helper functions. `vectors` promises that the code is also right where T is a float vector, as a
    CPU wants it. `arguments` reach the kernel as they are, such as a Failure.
    """
    p.check_dtype(compute)
    first = next(iter(outputs.values()))
    if first.numel == 0:
        return
    operands = {**outputs, **inputs}
    tensors = {name: value.expand(first.sizes) for name, value in operands.items() if isinstance(value, Tensor)}
    sizes, strides = _iteration_space(first, tensors)

    accesses = []
    for name, value in operands.items():
        dtype = compute_dtype(value.dtype if name in own_type and isinstance(value, Tensor | Scalar) else compute)
        if name in tensors:
            inner = {1: "dense", 0: "broadcast"}.get(strides[name][-1], "strided")
            arguments |= {f"{name}_data": tensors[name], f"{name}_strides": strides[name]}
        else:
            assert not isinstance(value, Tensor)
            inner = "number"
            arguments[f"{name}_number"] = Number(value, dtype)
        accesses.append(Access(name, name in outputs, dtype, inner))

    if p.device.is_gpu:
        width = _gpu_width(sizes, strides, tensors)
        chunk, local = width, p.device.group_size
    else:
        is_plain = not own_type and all(access.inner != "strided" for access in accesses)
        all_floats = all(compute_dtype(tensor.dtype) == torch.float32 for tensor in tensors.values())
        width = 8 if vectors and is_plain and all_floats and compute_dtype(compute) == torch.float32 else 1
        chunk, local = CPU_CHUNK, 1
    # A CPU's chunks run on across rows. A GPU's vectors never straddle one.
    count = math.prod(sizes)
    kernel = Kernel(
        "kernels/pointwise.cl",
        code=code,
        compute=compute_dtype(compute),
        accesses=tuple(accesses),
        includes=includes,
        width=width,
        chunk=chunk,
    )
    groups = ceil_div(count, chunk * local)
    p.launch(kernel, [groups], [local], count=count, sizes=tuple(map(Divisor, sizes)), **arguments)


def _iteration_space(first: Tensor, tensors: Mapping[str, Tensor]) -> tuple[Shape, dict[str, Shape]]:
    """The fewest dimensions, in the first output's memory order. Beyond two they come in pairs, for fewer programs."""
    ordered = [tensor.permute(first.order) for tensor in tensors.values()]
    sizes, strides = coalesce(ordered[0].sizes, *(tensor.strides for tensor in ordered))
    padding = round_up(len(sizes), 2) - len(sizes) if len(sizes) > 1 else 0
    return (1,) * padding + sizes, {name: (0,) * padding + each for name, each in zip(tensors, strides, strict=True)}


def _gpu_width(sizes: Shape, strides: Mapping[str, Shape], tensors: Mapping[str, Tensor]) -> int:
    """Elements for each work-item: 16 bytes of the widest operand, if every dense operand's vectors are aligned."""
    width = min(8, 16 // max(tensor.dtype.itemsize for tensor in tensors.values()))
    if len(sizes) > 1 and sizes[-1] % width:
        return 1
    for name, tensor in tensors.items():
        is_aligned = tensor.alignment % (width * tensor.dtype.itemsize) == 0
        if strides[name][-1] == 1 and not (is_aligned and all(step % width == 0 for step in strides[name][:-1])):
            return 1
    return width
