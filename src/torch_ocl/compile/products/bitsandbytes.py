"""Turns bitsandbytes' 4-bit products into packed linear layers, which can be joined and take epilogues."""

import math

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torch_ocl.compile.products.nodes import insert, replace, value
from torch_ocl.gemm.packed.bitsandbytes_formats import weight_4bit
from torch_ocl.ops.packed.definitions import LINEAR
from torch_ocl.runtime.torch_internals import OpOverload, schema_of


def adopt_products(graph: torch.fx.Graph) -> None:
    for node in list(graph.nodes):
        if not isinstance(node.target, OpOverload) or node.target.name() != "bitsandbytes::gemm_4bit":
            continue
        later = schema_of(node.target).arguments[len(node.args) :]
        arguments = [*node.args, *(node.kwargs.get(argument.name) for argument in later)]
        x, blocks, shape, absmax, block_size, kind, bias, *nesting = arguments
        stored = value(blocks)
        is_plain = stored.dtype == torch.uint8 and statically_known_true(stored.numel() == (math.prod(shape) + 1) // 2)
        if is_plain and stored.device.type == "ocl":
            weight = weight_4bit(blocks, kind, list(shape), block_size, absmax, *nesting)
            replace(node, insert(node, LINEAR, x, bias, False, *weight, result=value(node)))
