"""Which ops are taken apart so that their pieces can fuse. Any other op that has a kernel of ours stays whole."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from torch_ocl import ops
from torch_ocl.compile import inductor
from torch_ocl.dispatch.schemas import aten_names, find_op
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.table import COMPOUNDS, KERNELS
from torch_ocl.runtime.torch_internals import OpOverload, schema_of

aten = torch.ops.aten

_TAKEN_APART = aten_names(
    "native_layer_norm native_layer_norm_backward native_group_norm native_group_norm_backward",
    "_fused_rms_norm _fused_rms_norm_backward native_batch_norm native_batch_norm_backward batch_norm_backward",
    "_native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training",
    "_batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional",
    "_softmax _softmax_backward_data _log_softmax _log_softmax_backward_data _safe_softmax",
    "nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward mse_loss mse_loss_backward",
    "_to_copy arange fill full zero zeros ones zeros_like ones_like stack cat flip tril triu all index_copy",
    "slice_backward select_backward pixel_shuffle pixel_unshuffle channel_shuffle",
)
# Eager runs these on each item in turn, and so do we.
_FOR_EACH = "add sub mul div neg abs sqrt rsqrt reciprocal sign pow lerp addcmul addcdiv maximum minimum copy"


class _Table(dict[Any, Callable[..., Any]]):
    def __reduce__(self) -> tuple[Any, ...]:
        """Inductor pickles it into a cache key, and some entries refuse. The key already covers this file."""
        return _Table, ()


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    ops.load()
    chosen = {op: function for op, function in inductor.decompositions.items() if _is_taken_apart(op)}
    chosen[aten.index_copy.default] = functools.partial(_index_copy, chosen[aten.index_copy.default])
    chosen[aten._softmax.default] = functools.partial(_softmax, chosen[aten._softmax.default])
    for norm in (aten.native_batch_norm, aten._native_batch_norm_legit, aten._native_batch_norm_legit_functional):
        chosen[norm.default] = functools.partial(_batch_norm, chosen[norm.default])
    for name in _FOR_EACH.split():
        packet = getattr(aten, f"_foreach_{name}")
        overloads = (getattr(packet, overload) for overload in packet.overloads())
        has_scalar_tensor = name.startswith("addc")  # whose items must be read on the host
        chosen |= {
            op: functools.partial(_for_each, name)
            for op in overloads
            if not schema_of(op).is_mutable and not (has_scalar_tensor and op is packet.Tensor)
        }
    return _Table(chosen)


def _is_taken_apart(op: Any) -> bool:
    if not isinstance(op, OpOverload) or op.namespace != "aten":
        return True
    own = find_op(op.name())
    if own.is_random:
        return False
    names = {form.name for form in (own, own.functional) if form}
    return own.base_name in _TAKEN_APART or not any(name in KERNELS or name in COMPOUNDS for name in names)


def _index_copy(decomposition: Callable[..., Any], x: torch.Tensor, dim: int, index: torch.Tensor, source: Any) -> Any:
    """As `index_put` it would take a negative index, which eager refuses."""
    return decomposition(x, dim, index.masked_fill(index < 0, torch.iinfo(index.dtype).max), source)


def _softmax(decomposition: Callable[..., Any], x: torch.Tensor, dim: int, half_to_float: bool) -> Any:
    """With one division for each row, as in eager."""
    if not (x.ndim and statically_known_true(x.shape[dim] > 0)):
        return decomposition(x, dim, half_to_float)
    wide = x.contiguous().to(compute_dtype(x.dtype))
    weights = (wide - wide.amax(dim, keepdim=True)).exp()
    return (weights * weights.sum(dim, keepdim=True).reciprocal()).to(wide.dtype if half_to_float else x.dtype)


def _batch_norm(decomposition: Callable[..., Any], *arguments: Any) -> Any:
    """Outside training, eager returns no statistics."""
    result, mean, inverse_deviation, *running = decomposition(*arguments)
    is_training = arguments[5]
    return result, *(x if is_training else x.new_empty(0) for x in (mean, inverse_deviation)), *running


def _for_each(name: str, *arguments: Any, **keywords: Any) -> list[torch.Tensor]:
    count = len(next(argument for argument in arguments if isinstance(argument, list | tuple)))
    results = []
    for position in range(count):
        items = [argument[position] if isinstance(argument, list | tuple) else argument for argument in arguments]
        if name.startswith("addc") and len(items) == 4:
            results.append(getattr(torch, name)(*items[:3], value=items[3]))
        elif name in ("maximum", "minimum"):
            results.append((torch.clamp_min if name == "maximum" else torch.clamp_max)(*items))
        else:
            results.append((aten.copy if name == "copy" else getattr(torch, name))(*items, **keywords))
    return results
