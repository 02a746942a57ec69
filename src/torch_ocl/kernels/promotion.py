"""The dtype and layout that PyTorch gives an elementwise result."""

import functools
from collections.abc import Sequence

import torch

from torch_ocl.plan import Builder, Scalar, View
from torch_ocl.plan.errors import Invalid
from torch_ocl.plan.layout import Shape, broadcast_sizes, channels_last_order


def result_type(*operands: View | Scalar) -> torch.dtype:
    """As torch.result_type: 0-dim tensors, and after them Python numbers, count only for a higher kind of dtype."""
    ranks: list[list[torch.dtype]] = [[], [], []]
    for operand in operands:
        if isinstance(operand, Scalar) and operand.is_number:
            ranks[2].append(_default_of_kind(operand.dtype))
        else:
            ranks[0 if operand.ndim else 1].append(operand.dtype)
    try:
        return functools.reduce(_join_ranks, (functools.reduce(torch.promote_types, rank) for rank in ranks if rank))
    except RuntimeError as error:
        raise Invalid(str(error)) from None


def floating(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which an op such as `sin` answers."""
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.get_default_dtype()


def accumulated_dtype(p: Builder, x: View) -> torch.dtype:
    """The dtype of a sum or product that is given none."""
    own = x.dtype if x.dtype.is_floating_point or x.dtype.is_complex else torch.int64
    return p.destinations[0].dtype if p.destinations else own


def elementwise_output(p: Builder, dtype: torch.dtype, *operands: View | Scalar) -> View:
    """The call's destination if it can be written directly, or else a new tensor that follows the operands' layout."""
    sizes = broadcast_sizes(*(operand.sizes for operand in operands))
    return p.destination(sizes, dtype) or empty_following(p, dtype, *operands)


def empty_following(p: Builder, dtype: torch.dtype, *operands: View | Scalar) -> View:
    """A new tensor of the operands' broadcast sizes, with the strides that TensorIterator would give it."""
    sizes = broadcast_sizes(*(operand.sizes for operand in operands))
    tensors = [operand for operand in operands if isinstance(operand, View)]
    if all(operand.sizes == sizes for operand in operands):
        if all(tensor.is_contiguous for tensor in tensors):
            return p.empty(sizes, dtype)
        if len(sizes) == 4 and all(tensor.is_channels_last for tensor in tensors):
            return p.empty(sizes, dtype, channels_last_order(4))
        if all(tensor.is_dense and tensor.strides == tensors[0].strides for tensor in tensors):
            return p.empty_strided(sizes, tensors[0].strides, dtype)
    return p.empty(sizes, dtype, memory_order(sizes, [tensor.expand(sizes).strides for tensor in tensors]))


def empty_preserving(p: Builder, tensor: View, dtype: torch.dtype | None = None) -> View:
    """As torch.empty_like lays it out, for an expanded tensor too."""
    if tensor.is_dense:
        return p.empty_like(tensor, dtype)
    return p.empty(tensor.sizes, dtype or tensor.dtype, memory_order(tensor.sizes, [tensor.strides]))


def memory_order(sizes: Shape, layouts: Sequence[Shape]) -> list[int]:
    """Dimensions from outermost to innermost. The first layout that tells two apart decides; a zero stride cannot."""

    def lies_outside(dim: int, other: int) -> bool | None:
        for strides in layouts:
            if strides[dim] and strides[other]:
                if strides[dim] != strides[other]:
                    return strides[dim] > strides[other]
                if sizes[dim] > sizes[other]:
                    return True
        return None

    # The relation is partial, so the result depends on this being an insertion sort from the innermost dimension.
    order = list(reversed(range(len(sizes))))
    for position in range(1, len(order)):
        for earlier in reversed(range(position)):
            is_outer = lies_outside(order[earlier], order[position])
            if is_outer:
                order[earlier], order[position], position = order[position], order[earlier], earlier
            elif is_outer is not None:
                break
    return order[::-1]


def _default_of_kind(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.get_default_dtype().to_complex()
    return torch.get_default_dtype() if dtype.is_floating_point else dtype


def _join_ranks(higher: torch.dtype, lower: torch.dtype) -> torch.dtype:
    return higher.to_complex() if higher.is_floating_point and lower.is_complex else max(higher, lower, key=_kind)


def _kind(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)
