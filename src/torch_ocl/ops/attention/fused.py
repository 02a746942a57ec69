"""Plans PyTorch's overrideable attention op and its backward.

The op has spare results that autograd hands to the backward. `philox_seed` and `philox_offset` carry the queries' and
keys' dropout draws. With a bias, `cum_seq_q` carries what rounding took from the logsumexp, which is all of the
row's total where a mask adds the lowest float to every score.
"""

from dataclasses import replace
from typing import Any

import torch

from torch_ocl import tuning
from torch_ocl.attention import decoding, dropout, operands
from torch_ocl.attention.block_table import MASK_STEP, BlockTable
from torch_ocl.attention.problem import Attention, describe
from torch_ocl.attention.solvers import SOLVERS
from torch_ocl.attention.solvers.base import BlockSolver
from torch_ocl.attention.tunable import Operands, Problem, Role
from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS
from torch_ocl.gemm.precision import must_split
from torch_ocl.kernels.copy import contiguous, fill
from torch_ocl.plan import Builder, Declined, Scalar, View, planner

WORTH_A_TABLE = 12 * LAUNCH_SECONDS  # it takes two launches to find the blocks that a mask hides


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
    problem = describe(query, key, value, bias, dropout_p, is_causal)
    if return_debug_mask:
        raise Declined("fused attention keeps no weights to return")
    draws = dropout.draw(p, query.sizes[:3], problem.keys) if dropout_p.value else (None, None)
    results = attend(p, query, key, value, bias, draws[0], draws[1], dropout_p, is_causal, scale)
    return *results, None, problem.queries, problem.keys, *draws, None


def attend(
    p: Builder,
    query: View,
    key: View,
    value: View,
    bias: View | None,
    query_draws: View | None,
    key_draws: View | None,
    dropout_p: Scalar,
    is_causal: bool,
    scale: Scalar | None,
) -> tuple[View, View, View | None]:
    """The forward pass, given its draws."""
    problem = describe(query, key, value, bias, dropout_p, is_causal)
    out = operands.writable(p, query, problem.value_size)
    logsumexp = p.empty(query.sizes[:3], torch.float32)
    remainder = p.empty_like(logsumexp) if bias else None
    if dropout_p.value:
        query_draws = contiguous(p, checked(query_draws, query.sizes[:3], torch.int32))
        key_draws = contiguous(p, checked(key_draws, (*query.sizes[:2], problem.keys), torch.int32))

    inputs = {"query": query, "key": key, "value": value}
    inputs = {name: operands.readable(p, tensor) for name, tensor in inputs.items()}
    bias = operands.readable_bias(p, problem, bias)
    statistics = {"logsumexp": logsumexp, "remainder": remainder}
    if decoding.applies(p, problem) and not dropout_p.value:
        read, results = operands.arguments(**inputs, bias=bias), operands.arguments(out=out) | statistics
        decoding.launch(p, problem, _scale(problem, scale), read, results)
    else:
        others = {"query_draws": query_draws, "key_draws": key_draws} | _numbers(problem, scale, dropout_p)
        solve(p, problem, "forward", Operands(inputs, {"bias": bias, "out": out}, others | statistics))
    return operands.trimmed(p, out, problem.value_size), logsumexp, remainder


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
    problem = describe(query, key, value, bias, dropout_p, is_causal)
    rows = query.sizes[:3]
    grad_out, out = (
        operands.readable(p, checked(tensor, (*rows, problem.value_size), query.dtype)) for tensor in (grad_out, out)
    )
    statistics = {
        "logsumexp": contiguous(p, checked(logsumexp, rows, torch.float32)),
        "remainder": contiguous(p, checked(remainder, rows, torch.float32)) if remainder else None,
        "expected": p.empty(rows, torch.float32),
        "query_draws": None,
        "key_draws": None,
    }
    if dropout_p.value:
        statistics["query_draws"] = contiguous(p, checked(query_draws, rows, torch.int32))
        statistics["key_draws"] = contiguous(p, checked(key_draws, (*rows[:2], problem.keys), torch.int32))

    inputs = {"query": query, "key": key, "value": value, "grad_out": grad_out}
    inputs = {name: operands.readable(p, tensor) for name, tensor in inputs.items()}
    bias, others = operands.readable_bias(p, problem, bias), statistics | _numbers(problem, scale, dropout_p)
    grad_query, grad_key, grad_value = (operands.writable(p, of, of.sizes[3]) for of in (query, key, value))

    # Autograd sums the bias's gradient over the dimensions that were broadcast.
    grad_bias = p.empty((*rows, problem.keys), bias.dtype) if bias and wanted[3] else None
    if grad_bias and is_causal:
        fill(p, grad_bias, 0)
    unsplit = {"bias": bias, "grad_query": grad_query, "grad_bias": grad_bias, "out": out, "whole_grad_out": grad_out}
    solve(p, problem, "query_gradient", Operands(inputs, unsplit, others))
    if wanted[1] or wanted[2]:
        unsplit = {"bias": bias, "grad_key": grad_key, "grad_value": grad_value}
        solve(p, problem, "key_gradient", Operands(inputs, unsplit, others))
    gradients = (
        operands.trimmed(p, gradient, of.sizes[3]) if is_wanted else None
        for gradient, of, is_wanted in zip(
            (grad_query, grad_key, grad_value), (query, key, value), wanted, strict=False
        )
    )
    return *gradients, grad_bias


def solve(p: Builder, call: Attention, role: Role, tensors: Operands) -> None:
    problem = Problem(**vars(call), role=role)
    try:
        solver, config = tuning.choose(p, problem, SOLVERS)
    except Declined as reason:
        if must_split(p.settings, call.dtype):
            raise Declined(f"{reason}; only matrix products emulate passes") from None
        raise Declined(f"{reason}; on a GPU, fused attention needs 16 work-items and 32 KB of local memory") from None
    mask = tensors.unsplit.get("bias")
    if mask and _may_skip(call, mask, tensors) and solver.estimate(p, problem, config) > WORTH_A_TABLE:
        tensors = replace(tensors, others={**tensors.others, "table": BlockTable.of_mask(p, mask)})
        assert isinstance(solver, BlockSolver)
        config = solver.for_few_biases(p, problem, config)
    solver.plan(p, problem, config, tensors)


def _may_skip(call: Attention, mask: View, tensors: Operands) -> bool:
    """A bias for each head seldom hides anything, and is too large to read once more."""
    is_shared = call.heads >= 4 and mask.strides[1] == 0
    return is_shared and call.keys > 2 * MASK_STEP and not call.is_causal and not tensors.unsplit.get("grad_bias")


def _scale(problem: Attention, scale: Scalar | None) -> float:
    return float(problem.head_size**-0.5 if scale is None else scale.value)


def _numbers(problem: Attention, scale: Scalar | None, dropout_p: Scalar) -> dict[str, Any]:
    return {"scale": _scale(problem, scale), "dropout": float(dropout_p.value)}


def checked(tensor: View | None, sizes: tuple[int, ...], dtype: torch.dtype) -> View:
    if tensor is None or (tensor.sizes, tensor.dtype) != (sizes, dtype):
        raise ValueError(f"Attention's backward expected a {dtype} tensor of size {list(sizes)}, as its forward gives")
    return tensor
