"""Plans PyTorch's overrideable attention op and its backward.

The op has spare results that autograd hands to the backward. `philox_seed` and `philox_offset` carry the queries' and
keys' dropout draws. With a bias, `cum_seq_q` carries what rounding took from the logsumexp, which is all of the
row's total where a mask adds the lowest float to every score.
"""

from typing import Any

import torch

from torch_ocl.attention import decoding, dropout, operands, tiling
from torch_ocl.attention.blocks import launch_blocks
from torch_ocl.attention.problem import describe
from torch_ocl.kernels.copy import contiguous, fill
from torch_ocl.plan import Builder, Declined, Scalar, View, planner

# Beyond this head size, the key's and the value's gradients together overflow the matrix back end's registers.
LARGEST_JOINT_HEAD = 128


@planner("_scaled_dot_product_fused_attention_overrideable")
def forward(
    p: Builder,
    query: View,
    key: View,
    value: View,
    bias: View | None,
    dropout_p: Scalar,
    is_causal: bool,
    return_debug_mask: bool,
    *,
    scale: Scalar | None,
) -> tuple[Any, ...]:
    problem = describe(query, key, value, bias, dropout_p, is_causal, scale)
    if return_debug_mask:
        raise Declined("fused attention keeps no weights to return")
    out = operands.writable(p, query, problem.value_size)
    logsumexp = p.empty(query.sizes[:3], torch.float32)
    remainder = p.empty_like(logsumexp) if bias else None
    query_draws, key_draws = dropout.draw(p, problem) if problem.dropout else (None, None)

    inputs = {"query": query, "key": key, "value": value}
    inputs = {name: operands.readable(p, tensor) for name, tensor in inputs.items()}
    bias = operands.readable_bias(p, problem, bias)
    results = operands.arguments(out=out) | {"logsumexp": logsumexp, "remainder": remainder}
    if decoding.applies(p, problem):
        decoding.launch(p, problem, operands.arguments(**inputs, bias=bias), results)
    else:
        chosen = tiling.choose(p, problem, "forward")
        inputs = {name: operands.split(p, tensor, chosen) for name, tensor in inputs.items()}
        read = operands.arguments(**inputs, bias=bias) | {"query_draws": query_draws, "key_draws": key_draws}
        launch_blocks(p, problem, "forward", chosen, **read, **results)
    out = operands.trimmed(p, out, problem.value_size)
    return out, logsumexp, remainder, None, problem.queries, problem.keys, query_draws, key_draws, None


@planner("_scaled_dot_product_fused_attention_overrideable_backward")
def backward(
    p: Builder,
    grad_out: View,
    query: View,
    key: View,
    value: View,
    bias: View | None,
    wanted: tuple[bool, ...],
    out: View,
    logsumexp: View,
    remainder: View | None,
    _cum_seq_k: View | None,
    _max_q: int,
    _max_k: int,
    dropout_p: Scalar,
    is_causal: bool,
    query_draws: View | None,
    key_draws: View | None,
    *,
    scale: Scalar | None,
) -> tuple[View | None, ...]:
    problem = describe(query, key, value, bias, dropout_p, is_causal, scale)
    rows = query.sizes[:3]
    grad_out, out = (
        operands.readable(p, _checked(each, (*rows, problem.value_size), query.dtype)) for each in (grad_out, out)
    )
    statistics = {
        "logsumexp": contiguous(p, _checked(logsumexp, rows, torch.float32)),
        "remainder": contiguous(p, _checked(remainder, rows, torch.float32)) if remainder else None,
        "expected": p.empty(rows, torch.float32),
        "query_draws": None,
        "key_draws": None,
    }
    if problem.dropout:
        statistics["query_draws"] = contiguous(p, _checked(query_draws, rows, torch.int32))
        statistics["key_draws"] = contiguous(p, _checked(key_draws, (*rows[:2], problem.keys), torch.int32))

    for_queries, for_keys = (tiling.choose(p, problem, role) for role in ("query_gradient", "key_gradient"))
    inputs = {"query": query, "key": key, "value": value, "grad_out": grad_out}
    inputs = {name: operands.split(p, operands.readable(p, each), for_queries) for name, each in inputs.items()}
    common = operands.arguments(**inputs, bias=operands.readable_bias(p, problem, bias)) | statistics
    grad_query, grad_key, grad_value = (operands.writable(p, each, each.sizes[3]) for each in (query, key, value))

    # Autograd sums the bias's gradient over the dimensions that were broadcast.
    grad_bias = p.empty((*rows, problem.keys), bias.dtype) if bias and wanted[3] else None
    if grad_bias and is_causal:
        fill(p, grad_bias, 0)
    results = operands.arguments(grad_query=grad_query, grad_bias=grad_bias, out=out, whole_grad_out=grad_out)
    launch_blocks(p, problem, "query_gradient", for_queries, **common, **results)

    is_joint = for_keys.backend != "matrix" or for_keys.head <= LARGEST_JOINT_HEAD
    if wanted[1] or wanted[2]:
        for of_key, of_value in [(grad_key, grad_value)] if is_joint else [(grad_key, None), (None, grad_value)]:
            results = operands.arguments(grad_key=of_key, grad_value=of_value)
            launch_blocks(p, problem, "key_gradient", for_keys, **common, **results)
    gradients = (
        operands.trimmed(p, gradient, of.sizes[3]) if is_wanted else None
        for gradient, of, is_wanted in zip(
            (grad_query, grad_key, grad_value), (query, key, value), wanted, strict=False
        )
    )
    return *gradients, grad_bias


def _checked(tensor: View | None, sizes: tuple[int, ...], dtype: torch.dtype) -> View:
    if tensor is None or (tensor.sizes, tensor.dtype) != (sizes, dtype):
        raise ValueError(f"Attention's backward expected a {dtype} tensor of size {list(sizes)}, as its forward gives")
    return tensor
