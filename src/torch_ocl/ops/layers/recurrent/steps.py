"""The plans of a layer's steps. Each takes its first step's number as an argument, and so serves any lengths."""

import math
from typing import Any

import torch

from torch_ocl.gemm import partial, precision
from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, memory_seconds
from torch_ocl.gemm.partial import PartialProduct
from torch_ocl.gemm.product import Extent
from torch_ocl.kernels.copy import copy, fill, zeros
from torch_ocl.ops.layers.recurrent import fused
from torch_ocl.ops.layers.recurrent.layer import Layer, Stage
from torch_ocl.plan import Builder, Declined, Divisor, Kernel, Number, Scalar, View
from torch_ocl.plan.capabilities import LONGEST_LAUNCH_SECONDS
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div

LONGEST_RUN = 32  # of steps with launches of their own. It hides Python's time, and is still quick to plan.
FEW_STEPS = 8  # fewer may not repay packing a large weight
_MANY_STEPS = 64
_FORWARD_WRITES = ("out", "last", "saved", "previous")
_BACKWARD_WRITES = ("grad_first", "grad_sums", "grad_inputs", "grad_projected")


def prepare(
    p: Builder, layer: Layer, is_short: bool, h: View | None, carried: View | None, weights: tuple[View, ...]
) -> tuple[View | int | None, ...]:
    """Chooses each stage's method. Gives whether a launch takes many steps; the carry; and for each stage its
    operand, and its weight unless the given one serves."""
    p.check_dtype(layer.dtype)
    carry = None
    if layer.mode in ("lstm", "gru"):
        sizes, dtype = (layer.directions, layer.batch, layer.hidden), compute_dtype(layer.dtype)
        carry = copy(p, p.empty(sizes, dtype), carried) if carried else zeros(p, sizes, dtype)
    loops = False
    tensors: list[View | None] = []
    for stage, weight in zip(layer.stages, weights, strict=True):
        tiling, product = fused.fastest(p.device, layer, stage), _product(p, layer, stage, stage.depth, may_pad=True)
        if product and _is_better_apart(p, layer, weight, product, tiling, 2 if is_short else _MANY_STEPS):
            depth, prepared = product.depth, _padded(p, weight, product.depth)
        else:
            depth, prepared = stage.depth, fused.pack(p, layer, stage, weight)
            loops = tiling.loops
        operand = p.empty((2, layer.directions, layer.batch, depth), layer.dtype)
        is_overwritten = h and not tensors and depth == stage.depth  # by the first state and the first step
        tensors += [operand if is_overwritten else fill(p, operand, 0), prepared]
    if h and (state := tensors[0]):
        copy(p, state.select(0, 0).narrow(2, 0, layer.width), h)
    return int(loops), carry, *tensors


def advance(
    p: Builder,
    layer: Layer,
    count: int | None,
    numbers: tuple[Scalar | int, ...],
    operands: tuple[View, ...],
    weights: tuple[View, ...],
    named: tuple[tuple[str, View | None], ...],
) -> int:
    """Takes `count` steps, or else as many as suit it, and returns how many. `numbers` are the first step's, which is
    even, the longest sequence's length, and the tokens."""
    shared: dict[str, Any] = dict(named) | {"directions": layer.directions, "batch": layer.batch}
    for name, number in zip(("first_step", "steps", "tokens"), numbers, strict=True):
        shared[name] = Number(number, torch.int64)
    stages = layer.stages
    products = [_chosen_product(p, layer, stage, weight) for stage, weight in zip(stages, weights, strict=True)]
    pairs = zip(products, operands, strict=True)
    planes = [product.split(p, operand.select(0, 0)) if product else None for product, operand in pairs]
    tilings = [fused.fastest(p.device, layer, stage) for stage in stages]
    if tilings[0].loops and not products[0]:
        count = stride = count or 2 * ceil_div(1 + int(LONGEST_LAUNCH_SECONDS / 4 / tilings[0].seconds), 2)
    else:
        count, stride = count or LONGEST_RUN, 1
    for done in range(0, count, stride):
        for index, (stage, product) in enumerate(zip(stages, products, strict=True)):
            following = (index + 1) % len(stages)
            constants, arguments = _cell(p, layer, stage, operands[following], planes[following])
            arguments |= shared | {"steps_done": done}
            if product:
                sums = product.multiply(p, operands[index].select(0, done % 2), planes[index], weights[index])
                _finish_product(p, layer, stage, sums, constants, arguments)
            else:
                arguments |= {"source": operands[index], "weight": weights[index], "step_count": stride}
                fused.launch(p, layer, stage, tilings[index], constants, arguments)
    return count


def take_all(
    p: Builder,
    layer: Layer,
    length: int,
    h: View,
    carried: View | None,
    weights: tuple[View, ...],
    named: tuple[tuple[str, View | None], ...],
) -> View | None:
    """The forward pass of equally long sequences, within one plan. Returns the carry."""
    tensors: list[Any] = list(prepare(p, layer, length < FEW_STEPS, h, carried, weights))
    loops, carry, *prepared = tensors
    weights = tuple(own or given for given, own in zip(weights, prepared[1::2], strict=True))
    done = 0
    while done < length:
        numbers, count = (done, length, length * layer.batch), None if loops else length
        done += advance(p, layer, count, numbers, tuple(prepared[::2]), weights, (*named, ("carry", carry)))
    return carry


def step_seconds(p: Builder, layer: Layer) -> float:
    """By the better of the methods here, for a layer without a projection."""
    (stage,) = layer.stages
    product = _product(p, layer, stage, stage.depth, may_pad=True)
    apart = product.seconds + fused.launch_seconds(p.device) if product else math.inf
    return min(fused.fastest(p.device, layer, stage).seconds, apart)


def cell_constants(p: Builder, layer: Layer, stage: Stage, planes: View | None = None) -> dict[str, Any]:
    """Those of cell.cl."""
    return {
        "MODE": layer.mode,
        "IS_BACKWARD": layer.is_backward,
        "GATES": layer.gates,
        "SAVED": layer.saved,
        "PARTS": stage.parts,
        "HAS_GATES": stage.has_gates,
        "HAS_STATE": stage.has_state,
        "IS_LAST_STAGE": stage == layer.stages[-1],
        "PLANES": planes and planes.sizes[0],
        "LANES": fused.cell_lanes(p.device, layer),
        "T": compute_dtype(layer.dtype),
    }


def written(layer: Layer) -> tuple[str, ...]:
    return _BACKWARD_WRITES if layer.is_backward else _FORWARD_WRITES


def _product(p: Builder, layer: Layer, stage: Stage, depth: int, may_pad: bool) -> PartialProduct | None:
    sizes = layer.directions, layer.batch, stage.parts * stage.units, depth
    return partial.fastest(p, Extent(*sizes, layer.dtype, is_along_k=not layer.is_backward), may_pad)


def _chosen_product(p: Builder, layer: Layer, stage: Stage, weight: View) -> PartialProduct | None:
    if fused.is_packed(weight):
        return None
    if product := _product(p, layer, stage, weight.sizes[-1], may_pad=False):
        return product
    raise Declined("matmul needs 64 work-items in a group")


def _is_better_apart(
    p: Builder, layer: Layer, weight: View, product: PartialProduct, tiling: fused.Tiling, steps: int
) -> bool:
    if precision.must_split(p.settings, layer.dtype):
        return True
    packing = memory_seconds(p.device, 3 * weight.numel * weight.dtype.itemsize)
    cells = 2 * layer.gates * layer.directions * layer.batch * layer.hidden * layer.dtype.itemsize
    launches = 2 * fused.launch_seconds(p.device) - LAUNCH_SECONDS  # the product's estimate has one
    return product.seconds + launches + memory_seconds(p.device, cells) < tiling.seconds + packing / steps


def _padded(p: Builder, weight: View, depth: int) -> View | None:
    if weight.sizes[-1] == depth:
        return None
    padded = zeros(p, (*weight.sizes[:-1], depth), weight.dtype)
    copy(p, padded.narrow(-1, 0, weight.sizes[-1]), weight)
    return padded


def _cell(
    p: Builder, layer: Layer, stage: Stage, target: View, planes: View | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The constants of cell.cl, and the arguments that differ between stages."""
    arguments = {
        "writes": ("target", "target_planes", "carry", *written(layer)),
        "units": stage.units,
        "target": target,
        "target_pitch": target.sizes[-1],
        "target_planes": planes,
        "plane_stride": planes and planes.strides[0],
    }
    return cell_constants(p, layer, stage, planes), arguments


def _finish_product(
    p: Builder, layer: Layer, stage: Stage, sums: View, constants: dict[str, Any], arguments: dict[str, Any]
) -> None:
    vectors = ceil_div(stage.units, constants["LANES"])
    own = {"partial": sums, "splits": sums.sizes[1], "vectors": Divisor(vectors), "rows": Divisor(layer.batch)}
    kernel = Kernel("ops/layers/recurrent/after_product.cl", **constants)
    p.launch_each(kernel, layer.directions * layer.batch * vectors, **own, **arguments)
