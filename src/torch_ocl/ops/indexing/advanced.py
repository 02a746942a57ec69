"""Indexing with several tensors, as in `x[rows, :, columns]`."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_ocl.kernels import indexed
from torch_ocl.kernels.copy import updatable
from torch_ocl.kernels.indexed import Selection, gather, scatter
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.promotion import memory_order
from torch_ocl.ops.indexing.checks import INDEX_DTYPES, forbid_overlap
from torch_ocl.plan import Builder, Declined, View, decomposition, planner, require
from torch_ocl.plan.dtypes import BITS
from torch_ocl.plan.layout import Shape, broadcast_sizes

Indices = Sequence[View | None]

_MASK_DTYPES = (torch.bool, torch.uint8)


@planner("index.Tensor")
def index(p: Builder, self: View, indices: Indices) -> View:
    forbid_overlap(p, self, *filter(None, indices))
    selection, operand_strides = _select(p, self, indices)
    return gather(p, selection, memory_order(selection.sizes, operand_strides))


@planner("index_put", "_index_put_impl")
def index_put(p: Builder, self: View, indices: Indices, values: View, accumulate: bool, unsafe: bool = False) -> View:
    forbid_overlap(p, values, *filter(None, indices))
    require(values.dtype == self.dtype, "the values have another dtype")
    out = updatable(p, self)
    if not accumulate and values.numel == 1 and self.dtype.itemsize in BITS and (mask := _sole_mask(self, indices)):
        bits = BITS[self.dtype.itemsize]
        inputs = {"old": out.reinterpret(bits), "mask": mask, "value": values.view(()).reinterpret(bits)}
        map_elements(p, "out = mask ? value : old;", bits, {"out": out.reinterpret(bits)}, inputs)
        return out
    scatter(p, _select(p, out, indices)[0], values, indexed.SUM if accumulate else indexed.ASSIGN)
    return out


@decomposition("index.Tensor")
def index_with_masks(self: torch.Tensor, indices: list[Any]) -> torch.Tensor:
    return torch.ops.aten.index.Tensor(self, _masks_to_coordinates(self, indices))


@decomposition("_index_put_impl_")
def put_with_masks_(
    self: torch.Tensor, indices: list[Any], values: torch.Tensor, accumulate: bool, unsafe: bool
) -> torch.Tensor:
    return torch.ops.aten._index_put_impl_(self, _masks_to_coordinates(self, indices), values, accumulate, unsafe)


def _masks_to_coordinates(self: torch.Tensor, indices: list[Any]) -> list[Any]:
    if not any(index is not None and index.dtype in _MASK_DTYPES for index in indices):
        raise Declined(f"{self.dtype} has no kernel on this device")
    expanded: list[Any] = []
    for index in indices:
        if index is None or index.dtype not in _MASK_DTYPES:
            expanded.append(index)
        else:
            require(index.shape == self.shape[len(expanded) :][: index.ndim], "a mask has the wrong shape")
            expanded += index.nonzero().unbind(1)
    return expanded


def _sole_mask(self: View, indices: Indices) -> View | None:
    """The only index, shaped to broadcast, if it is a mask that fits. Filling by it needs no count from the device."""
    given = [(dim, index) for dim, index in enumerate(indices) if index]
    if len(given) != 1 or len(indices) > self.ndim:
        return None
    dim, mask = given[0]
    if mask.dtype != torch.bool or mask.sizes != self.sizes[dim:][: mask.ndim]:
        return None
    trailing = self.ndim - dim - mask.ndim
    return mask.as_strided(mask.sizes + (1,) * trailing, mask.strides + (0,) * trailing)


def _select(p: Builder, table: View, indices: Indices) -> tuple[Selection, list[Shape]]:
    """The selection, and the strides of the table and of each index along its dimensions."""
    given = {dim: index for dim, index in enumerate(indices) if index}
    require(given and len(indices) <= table.ndim, "the number of indices is wrong")
    require(all(index.dtype in INDEX_DTYPES + _MASK_DTYPES for index in given.values()), "an index has the wrong dtype")
    if any(index.dtype in _MASK_DTYPES for index in given.values()):
        raise Declined("the size of a mask's selection depends on its data")
    shared = broadcast_sizes(*(index.sizes for index in given.values()))
    require(0 in shared or all(table.sizes[dim] for dim in given), "an index selects from an empty dimension")

    # Adjacent indices keep their place among the dimensions. Others move to the front.
    kept = table.permute([dim for dim in range(table.ndim) if dim not in given])
    place = min(given) if max(given) - min(given) < len(given) else 0
    sizes = kept.sizes[:place] + shared + kept.sizes[place:]
    strides = kept.strides[:place] + (0,) * len(shared) + kept.strides[place:]

    def spread(index: View) -> View:
        return index.as_strided(sizes, (0,) * place + index.expand(shared).strides + (0,) * (kept.ndim - place))

    if len(given) == 1:
        ((dim, only),) = given.items()
        selection = Selection(table, spread(only), strides, table.sizes[dim], table.strides[dim], wraps=True)
    else:
        selection = Selection(table, spread(_offsets(p, table, given, shared)), strides, table.span, 1)
    return selection, [strides, *(spread(index).strides for index in given.values())]


def _offsets(p: Builder, table: View, indices: dict[int, View], sizes: Shape) -> View:
    """Joins the indices into one offset in the table, or -1 where any is out of range."""
    offsets = p.empty(sizes, torch.int64)
    lines = ["bool is_valid = true;", "out = 0;"]
    for n in range(len(indices)):
        lines.append(f"is_valid = is_valid && at{n} >= -bounds[{n}] && at{n} < bounds[{n}];")
        lines.append(f"out = is_valid ? out + (at{n} < 0 ? at{n} + bounds[{n}] : at{n}) * steps[{n}] : -1;")
    inputs = {f"at{n}": index for n, index in enumerate(indices.values())}
    chosen = table.permute(list(indices))
    map_elements(p, "\n".join(lines), torch.int64, {"out": offsets}, inputs, bounds=chosen.sizes, steps=chosen.strides)
    return offsets
