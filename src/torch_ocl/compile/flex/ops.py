"""flex_attention's two ops. Their results are as PyTorch's higher-order ops define them."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_ocl.attention import decoding, operands
from torch_ocl.attention.block_table import BlockTable
from torch_ocl.attention.flex import Flex
from torch_ocl.attention.problem import Attention, describe
from torch_ocl.attention.tunable import Operands
from torch_ocl.compile.flex import reference, unfused
from torch_ocl.compile.flex.printing import print_program
from torch_ocl.compile.fused.program import from_text
from torch_ocl.kernels.copy import contiguous
from torch_ocl.ops.attention.fakes import rows_like
from torch_ocl.ops.attention.fused import checked, solve
from torch_ocl.plan import Builder, Scalar, View, decomposition, planner
from torch_ocl.plan.layout import ceil_div

# `states` and `steps` are attention/flex.py's, and the rest translation.py's.
_FUNCTIONS = "Tensor? states, SymInt[] steps, float scale, str program, Tensor[] captured, Scalar[] numbers"
_PLAIN = {"bias": None, "remainder": None, "query_draws": None, "key_draws": None}

_library = torch.library.Library("ocl", "FRAGMENT")
_library.define(f"flex_attention(Tensor query, Tensor key, Tensor value, {_FUNCTIONS}) -> (Tensor, Tensor, Tensor)")
_library.define(
    f"flex_attention_backward(Tensor grad_out, Tensor query, Tensor key, Tensor value, {_FUNCTIONS},"
    " Tensor out, Tensor logsumexp, Tensor? grad_logsumexp) -> (Tensor, Tensor, Tensor)"
)
forward_op = torch.ops.ocl.flex_attention.default
backward_op = torch.ops.ocl.flex_attention_backward.default


@planner("ocl::flex_attention")
def forward(p: Builder, query: View, key: View, value: View, *functions: Any) -> tuple[View, ...]:
    problem, scale, flex = _describe(query, key, value, *functions)
    out = operands.writable(p, query, problem.value_size)
    statistics = {name: p.empty(query.sizes[:3], torch.float32) for name in ("logsumexp", "peaks")}
    inputs = _readable(p, query=query, key=key, value=value)
    if decoding.applies(p, problem):
        results = operands.arguments(out=out) | statistics
        decoding.launch(p, problem, scale, operands.arguments(**inputs, bias=None), results, flex)
    else:
        solve(p, problem, "forward", Operands(inputs, {"out": out}, _others(scale, flex) | statistics))
    return operands.trimmed(p, out, problem.value_size), *statistics.values()


@planner("ocl::flex_attention_backward")
def backward(p: Builder, grad_out: View, query: View, key: View, value: View, *rest: Any) -> tuple[View, ...]:
    *functions, out, logsumexp, grad_logsumexp = rest
    problem, scale, flex = _describe(query, key, value, *functions)
    rows = query.sizes[:3]
    grad_out, out = (
        operands.readable(p, checked(tensor, (*rows, problem.value_size), query.dtype)) for tensor in (grad_out, out)
    )
    inputs = _readable(p, query=query, key=key, value=value, grad_out=grad_out)
    others = _others(scale, flex) | {
        "logsumexp": contiguous(p, checked(logsumexp, rows, torch.float32)),
        "expected": p.empty(rows, torch.float32),
    }
    pull = {"grad_logsumexp": contiguous(p, checked(grad_logsumexp, rows, torch.float32))} if grad_logsumexp else {}
    gradients = grad_query, grad_key, grad_value = [operands.writable(p, of, of.sizes[3]) for of in (query, key, value)]
    unsplit = {"grad_query": grad_query, "grad_bias": None, "out": out, "whole_grad_out": grad_out}
    solve(p, problem, "query_gradient", Operands(inputs, unsplit, others | pull))
    solve(p, problem, "key_gradient", Operands(inputs, {"grad_key": grad_key, "grad_value": grad_value}, others))
    return tuple(
        operands.trimmed(p, *pair)
        for pair in zip(gradients, (query.sizes[3], key.sizes[3], value.sizes[3]), strict=True)
    )


def _describe(
    query: View,
    key: View,
    value: View,
    states: View | None,
    steps: Sequence[int],
    scale: Scalar,
    text: str,
    captured: Sequence[View],
    numbers: Sequence[Scalar],
) -> tuple[Attention, float, Flex]:
    program, problem = from_text(text), describe(query, key, value, None, Scalar.of(0.0, 0, []), False)
    sizes = problem.batch, problem.heads, problem.queries, problem.keys
    if states:
        needed = 1, 1, *(ceil_div(size, max(step, 1)) for size, step in zip(sizes[2:], steps, strict=True))
        is_whole = states.ndim == 4 and all(size >= least for size, least in zip(states.sizes, needed, strict=True))
        if not is_whole or states.dtype != torch.uint8 or min(steps) < 1:
            raise ValueError(
                f"A block mask with {list(states.sizes)} blocks of {list(steps)} does not cover {list(sizes)}"
            )
    # A score_mod takes registers as a bias does, so its tiles are chosen alike.
    problem = replace(problem, has_bias=any(line.kind == "result" and line.detail != "mask" for line in program))
    printing = functools.partial(print_program, program, captured, numbers, sizes)
    table = BlockTable(states, *map(min, steps, (1 << 29, 1 << 29))) if states else None
    return problem, float(scale.value), Flex(printing, table)


def _readable(p: Builder, **tensors: View) -> dict[str, View]:
    return {name: operands.readable(p, tensor) for name, tensor in tensors.items()}


def _others(scale: float, flex: Flex) -> dict[str, Any]:
    return _PLAIN | {"scale": scale, "dropout": 0.0, "flex": flex}


@decomposition("ocl::flex_attention")
def forward_unfused(query: Tensor, key: Tensor, value: Tensor, *functions: Any) -> tuple[Tensor, ...]:
    return unfused.forward(query, key, value, *_read(*functions))


@decomposition("ocl::flex_attention_backward")
def backward_unfused(grad_out: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Any, ...]:
    return unfused.backward(grad_out, rest[-1], query, key, value, *_read(*rest[:-3]))


def _read(
    states: Tensor | None, steps: Sequence[int], scale: float, *program: Any
) -> tuple[float, unfused.Blocks, unfused.Functions]:
    return scale, unfused.Blocks(states, steps), reference.functions(*program)


def _forward_fake(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> tuple[Tensor, ...]:
    statistics = (query.new_empty(query.shape[:3], dtype=torch.float32) for _ in range(2))
    return rows_like(query, value.shape[3]), *statistics


def _backward_fake(_grad_out: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    return tuple(rows_like(tensor, tensor.shape[3]) for tensor in arguments[:3])


_library.impl("flex_attention", forward_unfused, "CPU")
_library.impl("flex_attention", _forward_fake, "Meta")
_library.impl("flex_attention_backward", backward_unfused, "CPU")
_library.impl("flex_attention_backward", _backward_fake, "Meta")
