"""Packs a model's layers in place, and expands them again."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import nn

from torch_ocl.quant import modules
from torch_ocl.quant.weights import PackedWeight

BLOCK = 32  # values, in both formats
PIECE = 1 << 22  # values that are widened to float32 at once

Model = TypeVar("Model", bound=nn.Module)


def _q8_0(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = values.abs().amax(-1, keepdim=True) / 127
    scaled = values * _inverse(scales)
    whole = scaled.trunc()
    return scales, (whole + (2 * (scaled - whole)).trunc()).to(torch.int8).view(torch.uint8)  # ties go away from zero


def _q4_0(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = values.gather(-1, values.abs().argmax(-1, keepdim=True)) / -8
    low, high = (values * _inverse(scales) + 8.5).clamp(0, 15).to(torch.uint8).chunk(2, -1)
    return scales, low | high << 4


def _inverse(scales: torch.Tensor) -> torch.Tensor:
    return scales.reciprocal().nan_to_num(posinf=0, neginf=0)


# Each format's encoder, its bytes in a block, and its largest multiple of the float16 scale.
_ENCODERS: dict[str, tuple[Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]], int, int]] = {
    "q8_0": (_q8_0, 34, 127),
    "q4_0": (_q4_0, 18, 8),
}


@torch.no_grad()
def quantize_(model: Model, format: str, skip: str | Iterable[str] = ()) -> Model:
    """Packs the weight of each `nn.Linear` as "q8_0" or "q4_0", on the device where it lies.

    An embedding that is tied to one is packed with it. These stay as they are: a layer whose inputs are not a multiple
    of 32, a subclass, one whose weight another kind of module shares, and the modules that `skip` names.
    """
    if (format := str(format).lower()) not in _ENCODERS:
        raise ValueError(f"quantize_ packs to {' or '.join(_ENCODERS)}, not {format!r}")
    groups = _sharing_layers(model, [skip] if isinstance(skip, str) else list(skip))
    for name, layers in groups.items():  # all of them first, so that an error leaves the model whole
        _check(name, layers[0].weight, format)
    for layers in groups.values():
        weight = _quantized(layers[0].weight, format)
        for layer in layers:
            modules.pack(layer, weight)
            weight = layer.packed
    return model


@torch.no_grad()
def dequantize_(model: Model) -> Model:
    """Expands each packed linear layer and embedding, as merging a LoRA adapter needs. Their weights stay frozen."""
    groups = defaultdict(list)
    for module in model.modules():
        if isinstance(module, modules.PackedLinear | modules.PackedEmbedding):
            groups[id(module.blocks)].append(module)
    for layers in groups.values():
        weight = nn.Parameter(layers[0].weight.clone(), requires_grad=False)
        for layer in layers:
            modules.unpack(layer, weight)
    return model


def _sharing_layers(model: nn.Module, skip: list[str]) -> dict[str, list[Any]]:
    """The layers to pack, grouped by their weight and under the first one's name."""
    named = dict(model.named_modules(remove_duplicate=False))
    skipped: set[nn.Module] = set()
    for wanted in skip:
        if not (found := [module for name, module in named.items() if f".{name}".endswith(f".{wanted}")]):
            raise ValueError(f"skip names {wanted!r}, and the model has no such module")
        skipped.update(inner for module in found for inner in module.modules())
    owners = defaultdict(list)
    for name, module in model.named_modules():
        for role, parameter in module.named_parameters(recurse=False):
            owners[parameter].append((name, module, role == "weight" and module not in skipped))
    return {
        group[0][0]: [module for _, module, _ in group]
        for weight, group in owners.items()
        if all(is_wanted and modules.can_pack(module) for _, module, is_wanted in group)
        and any(isinstance(module, nn.Linear) for _, module, _ in group)
        and type(weight) is nn.Parameter
        and weight.is_floating_point()
        and weight.numel()
        and weight.shape[1] % BLOCK == 0
    }


def _check(name: str, weight: torch.Tensor, format: str) -> None:
    if weight.is_meta:
        raise ValueError(f"The weight of {name or 'the layer'} is on the meta device, and has no values to pack")
    limit = torch.finfo(torch.float16).max * _ENCODERS[format][2]
    if not all(abs(extreme.item()) <= limit for extreme in weight.aminmax()):
        raise ValueError(f"The weight of {name or 'the layer'} has a NaN or a value over {format}'s limit, {limit:.0f}")


def _quantized(weight: torch.Tensor, format: str) -> PackedWeight:
    encode, size, _ = _ENCODERS[format]
    rows, columns = weight.shape
    blocks = weight.new_empty((rows, columns // BLOCK, size), dtype=torch.uint8)
    step = max(1, PIECE // columns)
    for values, piece in zip(weight.split(step), blocks.split(step), strict=True):
        scales, codes = encode(values.float().contiguous().unflatten(1, (-1, BLOCK)))
        piece[..., :2], piece[..., 2:] = scales.half().view(torch.uint8), codes
    return PackedWeight(blocks.flatten(1), format, (rows, columns))
