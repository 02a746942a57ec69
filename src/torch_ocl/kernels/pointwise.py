"""The pointwise skeleton: C statements applied to each element, for any strides and broadcasting."""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch

from torch_ocl.plan import Builder, Divisor, Kernel, Number, Scalar, View
from torch_ocl.plan.dtypes import c_type, compute_dtype
from torch_ocl.plan.layout import Shape, ceil_div, coalesce, dense_strides, is_dense_in, memory_order, round_up

Operand = View | Scalar | float
Inner = Literal["dense", "broadcast", "strided", "number"]

CPU_CHUNK = 16384  # elements for each work-item
CPU_LANES = 8
CPU_SHORT_ROW = 4  # starting such rows costs more than striding down their columns
MOVE = "out = a;"  # right for vectors of any type


@dataclass(frozen=True)
class Access:
    """How the template reaches one operand."""

    name: str
    is_input: bool
    is_output: bool
    dtype: torch.dtype  # as the statements see it
    inner: Inner  # along the innermost dimension; a number is the same everywhere
    rounding: str  # the 16-bit format that an input passes through, if any


def map_elements(
    p: Builder,
    code: str,
    compute: torch.dtype,
    outputs: Mapping[str, View],
    inputs: Mapping[str, Operand],
    *,
    own_type: Collection[str] = (),
    includes: tuple[str, ...] = (),
    vectors: bool = False,
    rounded: Collection[str] = (),
    setup: str = "",
    also_writes: Collection[str] = (),
    **arguments: Any,
) -> None:
    """Runs `code`, such as "out = a + b;", with each operand as a variable of type T: `compute`'s value type.

    Inputs broadcast to the outputs' sizes. A name in both mappings is updated in place.
    REAL(0.5) is a literal of T's precision.

    own_type: operands that keep their own value type.
    includes: templates of helper functions, which may use T.
    vectors: promises that the code is also right where T is a float vector, as a CPU wants it.
    rounded: inputs that are first rounded to `compute`, where it has 16 bits.
    setup: statements that each work-item runs once, before its elements.
    also_writes: tensors among the arguments that the code writes through their pointers.
    arguments: reach the kernel as they are, such as a Failure.
    """
    p.check_dtype(compute)
    first = next(iter(outputs.values()))
    count = first.numel
    if count == 0:
        return
    operands = {**outputs, **inputs}
    tensors = {name: value.expand(first.sizes) for name, value in operands.items() if isinstance(value, View)}
    layouts = [tensor.strides for tensor in tensors.values()]
    sizes, *steps = _iteration_space(p.device.is_gpu, first.sizes, first.strides, *layouts)
    strides = dict(zip(tensors, steps, strict=True))
    inners: dict[str, Inner] = {name: _inner(own[-1]) for name, own in strides.items()}

    if p.device.is_gpu:
        width, inners = _gpu_vectors(sizes, strides, tensors, inners, outputs)
        chunk, local, lanes = width, p.device.group_size, 1
    else:
        stores_floats = all(output.dtype.is_floating_point or output.dtype == torch.bool for output in outputs.values())
        is_vector = vectors and not own_type and stores_floats and compute_dtype(compute) == torch.float32
        only_moves = code == MOVE and all(tensor.dtype == compute != torch.bool for tensor in tensors.values())
        width = lanes = CPU_LANES if is_vector or (only_moves and not own_type and not includes) else 1
        chunk, local = CPU_CHUNK, 1

    may_round = compute != compute_dtype(compute) and any(tensor.dtype == compute for tensor in tensors.values())
    accesses = []
    for name, value in operands.items():
        dtype = value.dtype if name in own_type and isinstance(value, (View, Scalar)) else compute
        if isinstance(value, View):
            arguments[f"{name}_data"] = tensors[name]
            if len(sizes) > 1 or inners[name] == "strided":
                arguments[f"{name}_strides"] = strides[name]
        else:
            arguments[f"{name}_number"] = Number(value, compute_dtype(dtype))
        rounds = may_round and name in rounded and not (isinstance(value, View) and value.dtype == compute)
        accesses.append((name, name in inputs, name in outputs, dtype, inners.get(name, "number"), rounds))

    straddles = p.device.is_gpu and len(sizes) > 1 and sizes[-1] % width != 0
    kernel = _kernel(code, setup, compute, tuple(accesses), includes, len(sizes), width, lanes, chunk, straddles)
    inner_sizes = tuple(map(Divisor, sizes[1:])) or None
    groups = ceil_div(count, chunk * local)
    writes = [*also_writes, *(f"{name}_data" for name in outputs)]
    p.launch(kernel, [groups], [local], writes=writes, count=count, inner_sizes=inner_sizes, **arguments)


@functools.lru_cache(maxsize=1024)
def _kernel(
    code: str,
    setup: str,
    compute: torch.dtype,
    operands: tuple[tuple[str, bool, bool, torch.dtype, Inner, bool], ...],
    includes: tuple[str, ...],
    ndim: int,
    width: int,
    lanes: int,
    chunk: int,
    straddles: bool,
) -> Kernel:
    """The items of a long list get the same object, which is quick to recognise."""
    accesses = tuple(
        Access(name, is_input, is_output, compute_dtype(dtype), inner, c_type(compute).name if rounds else "")
        for name, is_input, is_output, dtype, inner, rounds in operands
    )
    return Kernel(
        "kernels/pointwise.cl",
        code=code,
        setup=setup,
        compute=compute_dtype(compute),
        accesses=accesses,
        includes=includes,
        ndim=ndim,
        width=width,
        lanes=lanes,
        chunk=chunk,
        straddles=straddles,
    )


@functools.lru_cache(maxsize=1024)
def _iteration_space(is_gpu: bool, sizes: Shape, first_strides: Shape, *layouts: Shape) -> tuple[Shape, ...]:
    """The sizes and each layout's strides, with the fewest dimensions, in the first output's memory order.

    Beyond two they come in pairs, for fewer programs.
    """
    if layouts.count(first_strides) == len(layouts) and is_dense_in(sizes, first_strides, range(len(sizes))):
        return (math.prod(sizes),), *[(1,)] * len(layouts)
    order = memory_order(sizes, first_strides)
    sizes, strides = coalesce([sizes[dim] for dim in order], *([own[dim] for dim in order] for own in layouts))
    if not is_gpu and len(sizes) > 1 and sizes[-1] <= CPU_SHORT_ROW and sizes[-2] >= 2 * CPU_LANES:
        sizes, *strides = ((*own[:-2], own[-1], own[-2]) for own in (sizes, *strides))
    padding = round_up(len(sizes), 2) - len(sizes) if len(sizes) > 1 else 0
    return (1,) * padding + sizes, *((0,) * padding + own for own in strides)


def _inner(stride: int) -> Inner:
    return "dense" if stride == 1 else "strided" if stride else "broadcast"


def _gpu_vectors(
    sizes: Shape,
    strides: Mapping[str, Shape],
    tensors: Mapping[str, View],
    inners: dict[str, Inner],
    outputs: Collection[str],
) -> tuple[int, dict[str, Inner]]:
    """Elements for each work-item, 16 bytes of the widest operand. Only operands with aligned vectors stay dense."""
    widest = max((tensors[name].dtype.itemsize for name, inner in inners.items() if inner == "dense"), default=16)
    width = min(8, 16 // widest)

    def has_vectors(name: str) -> bool:
        if tensors[name].alignment % (width * tensors[name].dtype.itemsize):
            return False
        if sizes[-1] % width == 0:
            return all(step % width == 0 for step in strides[name][:-1])
        # Vectors straddle rows, so the rows must follow each other.
        steps = zip(sizes, strides[name], dense_strides(sizes), strict=True)
        return all(size == 1 or step == dense for size, step, dense in steps)

    if not all(inners[name] == "dense" and has_vectors(name) for name in outputs):
        return 1, inners
    return width, {
        name: "strided" if inner == "dense" and not has_vectors(name) else inner for name, inner in inners.items()
    }
