"""Our own lowerings. A graph's node gets one as its target, so Inductor's tables stay as they are for other devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from torch_ocl.compile.fused.formulas import Call, Operand
from torch_ocl.compile.fused.ops import philox_state
from torch_ocl.compile.inductor import V, broadcast_tensors, fallback_handler, ir, lowerings, opaque_call, ops
from torch_ocl.compile.tracing import TRIAL
from torch_ocl.ops.random.sampling import COUNTERS, trial_threshold


def lowering(function: Callable[..., Any]) -> Callable[..., Any]:
    vars(function)["_inductor_lowering_function"] = True
    return function


def keep_example(node: torch.fx.Node) -> None:
    """Has a node that has become a lowering give its fake result, which Inductor asks for in two ways."""
    function: Any = node.target
    if not hasattr(function, "_inductor_lowering_function"):
        return
    example = node.meta.get("val")

    @functools.wraps(function)
    def target(*arguments: Any, **keywords: Any) -> Any:
        is_fake_run = any(isinstance(value, torch.Tensor) for value in arguments)  # of a subgraph
        return example if is_fake_run else function(*arguments, **keywords)

    vars(target)["_inductor_lowering_output_metadata_fn"] = lambda *_, **__: example  # from torch 2.16 on
    node.target = target


@lowering
def elementwise(call: str, dtype: torch.dtype, device: torch.device, *operands: Any) -> Any:
    """A pointwise op with eager's formula. Its operands are tensors and symbolic numbers."""
    tensors = iter(broadcast_tensors(*(operand for operand in operands if isinstance(operand, ir.IRNode))))
    declared = [argument for argument in Call.from_text(call).arguments if isinstance(argument, Operand)]
    loaders, sizes = [], []
    for operand, (_, own_dtype) in zip(operands, declared, strict=True):
        if isinstance(operand, ir.IRNode):
            tensor = next(tensors)
            loaders.append(tensor.make_loader())
            sizes = tensor.get_size()
        else:
            loaders.append(functools.partial(_number, sympy.sympify(operand), own_dtype))

    def element(index: Sequence[sympy.Expr]) -> Any:
        return opaque_call(call, dtype, *(load(index) for load in loaders))

    return ir.Pointwise.create(device=device, dtype=dtype, inner_fn=element, ranges=sizes)


def _number(value: sympy.Expr, dtype: torch.dtype, _index: Sequence[sympy.Expr]) -> Any:
    return ops.index_expr(value, dtype)


@lowering
def select_along(source: Any, dim: int, indices: Any) -> Any:
    """`index_select` and `embedding`. Inductor's would take a negative index, which eager refuses."""
    source.realize_hint()
    sizes, rank = source.get_size(), len(indices.get_size())
    load, load_index = source.make_loader(), indices.make_loader()

    def element(index: Sequence[sympy.Expr]) -> Any:
        chosen = ops.indirect_indexing(load_index(index[dim : dim + rank]), sizes[dim], wrap_neg=False)
        return load([*index[:dim], chosen, *index[dim + rank :]])

    ranges = [*sizes[:dim], *indices.get_size(), *sizes[dim + 1 :]]
    return ir.Pointwise.create(device=source.get_device(), dtype=source.get_dtype(), inner_fn=element, ranges=ranges)


@lowering
def dropout(x: Any, chance: float, order: Sequence[int], state: Any = None) -> tuple[Any, Any]:
    """It draws what eager would. `order` lists the result's dimensions from outermost to innermost in memory."""
    device, dtype, sizes = x.get_device(), x.get_dtype(), x.get_size()
    if state is None:
        like = lowerings[torch.ops.aten.empty_strided.default]([0], [1], device=device, dtype=dtype)
        state = fallback_handler(philox_state, add_to_fallback_set=False)(like, COUNTERS)
    load_state = state.make_loader()
    text = f"{TRIAL}{trial_threshold(chance).source}"

    def is_kept(index: Sequence[sympy.Expr]) -> Any:
        place = sympy.S.Zero
        for dim in order:
            place = place * sizes[dim] + index[dim]
        state = (load_state([sympy.Integer(word)]) for word in range(2))
        element = ops.index_expr(V.graph.sizevars.simplify(place), torch.int64)
        return ops.logical_not(opaque_call(text, torch.bool, *state, element))

    mask = ir.Pointwise.create(device=device, dtype=torch.bool, inner_fn=is_kept, ranges=sizes)
    operands = Operand("tensor", dtype), Operand("tensor", torch.bool)
    scaling = Call("aten::native_dropout_backward", (*operands, 1 / (1 - chance))).to_text()
    return elementwise(scaling, dtype, device, x, mask), mask
