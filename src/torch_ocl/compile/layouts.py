"""Chooses the layout in which a fused kernel stores an eager op's operand. Inductor would follow its inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from torch_ocl.compile.inductor import fallback_handler, ir
from torch_ocl.compile.lowerings import lowering
from torch_ocl.compile.prebuilding import prebuild_eager_op
from torch_ocl.compile.products.ops import FINISHED_CONVOLUTION
from torch_ocl.runtime.torch_internals import OpOverload, suggest_memory_format

aten = torch.ops.aten

Ranks = Sequence[int]  # of each dimension, from the innermost
_CONTIGUOUS, _CHANNELS_LAST = (3, 2, 1, 0), (3, 0, 2, 1)
# Each op, and the places of the picture that it is given, of its input, of its weight and of `groups`.
_CONVOLUTIONS = {
    aten.convolution.default: (0, 0, 1, 8),
    aten.convolution_backward.default: (0, 1, 2, 9),
    FINISHED_CONVOLUTION: (2, 2, 3, 10),
}


def choose_for_convolutions(graph: Graph, may_change: bool) -> None:
    """Eager's layout, or with `may_change` the one that matrix units read. Otherwise each call would copy."""
    for node in [node for node in graph.nodes if node.target in _CONVOLUTIONS]:
        places = _CONVOLUTIONS[node.target]
        x, weight = (node.args[place].meta["val"] for place in places[1:3])
        if x.device.type == "ocl" and x.ndim == 4:
            is_forward = places[0] == places[1]
            gains = may_change and is_forward and node.args[places[3]] == 1 and _gains(x, weight)
            is_channels_last = gains or torch.channels_last in map(suggest_memory_format, (x, weight))
            ask_for(node, {places[0]: _CHANNELS_LAST if is_channels_last else _CONTIGUOUS})


def ask_for(node: Node, layouts: Mapping[int, Ranks]) -> None:
    """For the arguments at these places. One whose layout is already fixed stays as it is."""
    prebuild_eager_op(node, layouts)
    arguments: Any = node.target, list(layouts.items()), *node.args
    node.target, node.args = _call_with_layouts, arguments


@lowering
def _call_with_layouts(op: OpOverload, layouts: Sequence[tuple[int, Ranks]], *arguments: Any, **keywords: Any) -> Any:
    for place, ranks in layouts:
        operand = arguments[place]
        if isinstance(operand.data, ir.StorageBox):
            operand.realize()
            if isinstance(operand.get_layout(), ir.FlexibleLayout):
                operand.data.data.freeze_layout_with_stride_order(list(ranks))
    return fallback_handler(op, add_to_fallback_set=False)(*arguments, **keywords)


def _gains(x: torch.Tensor, weight: torch.Tensor) -> bool:
    """Matrix units read 16-bit channels in eights. The weight must be turned round too, so it must be the smaller."""
    elements, weights, channels = x.numel(), weight.numel(), x.shape[1]
    is_static = all(isinstance(size, int) for size in (elements, weights, channels))
    return is_static and x.dtype.itemsize == 2 and channels % 8 == 0 and weights < elements
