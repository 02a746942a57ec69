"""Host copies of a call's tensors that keep their strides and aliasing, and the way back to the device."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.dispatch.values import assign_sparse, is_sparse, map_tensors, tensors_in
from torch_ocl.runtime import torch_internals

_ALIGNMENT = 16  # a multiple of every dtype's size
_WASTE_WORTH_A_KERNEL = 1 << 20  # bytes


@dataclass
class _Region:
    """Bytes of one device storage, and the tensors that lie in them."""

    start: int
    stop: int
    tensors: list[torch.Tensor]


class Staging:
    """`values` are the call's arguments with every ocl tensor replaced by its copy.

    whole_storages: for an op that reads outside its arguments' elements.
    use_kernels: whether a strided tensor may be gathered or scattered on the device.
    """

    def __init__(self, values: Sequence[Any], *, whole_storages: bool = False, use_kernels: bool = True) -> None:
        self.bytes_moved = 0
        self._use_kernels = use_kernels
        self._copies: dict[int, torch.Tensor] = {}  # by the id of the original
        self._originals: dict[int, torch.Tensor] = {}  # by the id of the copy
        self._regions: dict[int, _Region] = {}  # by host storage
        on_device = [tensor for tensor in tensors_in(values) if tensor.device.type == "ocl"]
        for key, tensor in {id(tensor): tensor for tensor in on_device if is_sparse(tensor)}.items():
            copy = self._copies[key] = tensor.cpu()
            self._originals[id(copy)] = tensor
            self.bytes_moved += _sparse_bytes(copy)
        for region in _regions([tensor for tensor in on_device if not is_sparse(tensor)], whole_storages):
            self._download(region, may_gather=use_kernels and not whole_storages)
        self.values: list[Any] = map_tensors(lambda tensor: self._copies.get(id(tensor), tensor), list(values))

    def write_back(self, copy: torch.Tensor) -> None:
        """Gives the original its copy's shape and values."""
        original = self._originals.get(id(copy))
        if original is None:
            return
        if is_sparse(original):
            assign_sparse(original, copy)
            self.bytes_moved += _sparse_bytes(copy)
            return
        if original.shape != copy.shape:
            start, stop = _extent(copy)
            original.resize_((stop - start) // copy.itemsize).as_strided_(copy.shape, copy.stride())
        if self._use_kernels or is_dense(original):
            target, source = _unexpanded(original, original), _unexpanded(copy, original)
        else:
            target, source = (_bytes(tensor, *_extent(tensor)) for tensor in (original, copy))
        target.copy_(source)
        self.bytes_moved += source.nbytes

    def upload(self, result: torch.Tensor, device: torch.device) -> torch.Tensor:
        """A result on the device. One that is an argument, or a view of one, stays so."""
        if id(result) in self._originals:
            return self._originals[id(result)]
        if is_sparse(result):
            self.bytes_moved += _sparse_bytes(result)
            return result.to(device)
        if region := self._regions.get(torch_internals.storage_id(result.untyped_storage())):
            return view_like(result, region.tensors[0].untyped_storage(), region.start)
        if is_dense(result):
            self.bytes_moved += result.nbytes
            return result.to(device)
        storage = upload_storage(result, device)
        self.bytes_moved += storage.nbytes()
        return view_like(result, storage)

    def _download(self, region: _Region, may_gather: bool) -> None:
        first = region.tensors[0]
        waste = region.stop - region.start - first.nbytes
        if may_gather and len(region.tensors) == 1 and waste > max(_WASTE_WORTH_A_KERNEL, first.nbytes):
            copies = [_unexpanded(first, first).cpu().expand(first.shape)]
            self.bytes_moved += first.nbytes
        else:
            storage = _bytes(first, region.start, region.stop).cpu().untyped_storage()
            copies = [view_like(tensor, storage, -region.start) for tensor in region.tensors]
            self._regions[torch_internals.storage_id(storage)] = region
            self.bytes_moved += storage.nbytes()
        for original, copy in zip(region.tensors, copies, strict=True):
            self._copies[id(original)], self._originals[id(copy)] = copy, original


def upload_storage(tensor: torch.Tensor, device: torch.device) -> torch.UntypedStorage:
    return _bytes(tensor, 0, tensor.untyped_storage().nbytes()).to(device).untyped_storage()


def view_like(tensor: torch.Tensor, storage: torch.UntypedStorage, shift: int = 0) -> torch.Tensor:
    """`tensor`'s layout on another storage, `shift` bytes further on."""
    offset = tensor.storage_offset() + shift // tensor.itemsize if tensor.numel() else 0
    view = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    view.set_(storage, offset, tensor.shape, tensor.stride())
    torch_internals.set_conj(view, tensor.is_conj())
    torch_internals.set_neg(view, tensor.is_neg())
    return view


def _sparse_bytes(tensor: torch.Tensor) -> int:
    if tensor.is_sparse:
        indices = [tensor._indices()]
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        indices = [tensor.crow_indices(), tensor.col_indices()]
    else:
        indices = [tensor.ccol_indices(), tensor.row_indices()]
    return sum(part.nbytes for part in (*indices, torch_internals.sparse_values(tensor)))


def _regions(tensors: Sequence[torch.Tensor], whole_storages: bool) -> Iterator[_Region]:
    """Tensors whose extents meet share a region, so that the CPU sees them overlap."""
    by_storage = defaultdict(list)
    for tensor in {id(tensor): tensor for tensor in tensors}.values():
        storage = tensor.untyped_storage()
        start, stop = (0, storage.nbytes()) if whole_storages else _extent(tensor)
        by_storage[torch_internals.storage_id(storage)].append(_Region(start, stop, [tensor]))
    for regions in by_storage.values():
        merged: list[_Region] = []
        for region in sorted(regions, key=lambda region: region.start):
            if merged and region.start < merged[-1].stop and region.stop > region.start:
                merged[-1].stop = max(merged[-1].stop, region.stop)
                merged[-1].tensors += region.tensors
            elif region.stop > region.start:
                merged.append(_Region(region.start - region.start % _ALIGNMENT, region.stop, region.tensors))
            else:
                yield region
        yield from merged


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    """The bytes of its storage from the first element to the end of the last."""
    if tensor.numel() == 0:
        return 0, 0
    first = int(tensor.storage_offset())
    last = first + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return first * tensor.itemsize, (last + 1) * tensor.itemsize


def _bytes(tensor: torch.Tensor, start: int, stop: int) -> torch.Tensor:
    raw = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    return raw.set_(tensor.untyped_storage(), start, (stop - start,), (1,))


def _unexpanded(tensor: torch.Tensor, pattern: torch.Tensor) -> torch.Tensor:
    """Without the repeats along dimensions in which `pattern` is expanded."""
    sizes = [size if stride else min(size, 1) for size, stride in zip(tensor.shape, pattern.stride(), strict=True)]
    return tensor.as_strided(sizes, tensor.stride())


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() or tensor.permute(sorted(range(tensor.ndim), key=tensor.stride)[::-1]).is_contiguous()
