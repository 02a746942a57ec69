"""A GPU's one pass for all the gradients of a layer or RMS norm whose rows fit in registers."""

import torch

from torch_ocl.kernels.copy import contiguous
from torch_ocl.kernels.reduction import reduce_elements
from torch_ocl.kernels.reduction.reducers import sums
from torch_ocl.plan import Builder, Kernel, View
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div

WIDTH = 4
MOST_VECTORS = 4  # vectors of a row in each work-item
MOST_ROUNDS = 32  # rows in a serial sum; few, for accuracy and so that the last work-groups end together


def suits_one_pass(p: Builder, grad: View, x: View, weight: View) -> bool:
    tensors = (grad, x, weight)
    return (
        p.device.is_gpu
        and grad.dtype == x.dtype
        and all(compute_dtype(tensor.dtype) == torch.float32 for tensor in tensors)
        and all(tensor.is_contiguous and tensor.alignment >= WIDTH * tensor.dtype.itemsize for tensor in tensors)
        and weight.numel % WIDTH == 0
        and 0 < weight.numel <= min(x.numel, WIDTH * MOST_VECTORS * p.device.group_size)
    )


def gradients_in_one_pass(
    p: Builder,
    grad: View,
    x: View,
    mean: View | None,
    rstd: View,
    weight: View,
    grad_x: View,
    grad_weight: View | None,
    grad_bias: View | None,
) -> None:
    local, columns = p.device.group_size, weight.numel
    rows = x.numel // columns
    lane_bits = (ceil_div(columns, WIDTH * MOST_VECTORS) - 1).bit_length()
    tiles = ceil_div(rows, local >> lane_bits)
    rounds = min(ceil_div(tiles, 2 * p.device.multiprocessors), MOST_ROUNDS)
    groups = ceil_div(tiles, rounds)
    partials = p.empty((groups, 2, columns), torch.float32)
    kernel = Kernel(
        "ops/normalization/layer_norm_gradients.cl",
        reducer=sums(sum="weighted", dot="weighted * normal"),
        compute=torch.float32,
        is_columns=False,
        vectors=ceil_div(columns, WIDTH << lane_bits),
    )
    p.launch(
        kernel,
        [groups],
        [local],
        writes=["grad_x", "partials"],
        grad=grad,
        x=x,
        mean=mean and contiguous(p, mean),
        rstd=contiguous(p, rstd),
        weight=weight,
        grad_x=grad_x,
        partials=partials,
        rows=rows,
        columns=columns,
        rounds=rounds,
        lane_bits=lane_bits,
    )
    reduce_elements(
        p,
        sums(weight="of_weight", bias="of_bias"),
        torch.float32,
        [0],
        {"of_weight": partials.select(1, 0), "of_bias": partials.select(1, 1)},
        {
            "grad_weight": grad_weight and grad_weight.view([columns]),
            "grad_bias": grad_bias and grad_bias.view([columns]),
        },
        "grad_weight = a.weight; grad_bias = a.bias;",
    )
