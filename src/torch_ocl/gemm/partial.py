"""A product that is split along k, and whose parts the caller's next launch adds up.

It is for a chain of small products, such as a recurrent layer's steps, where a launch that only joined the parts would
take as long as the product.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from torch_ocl.gemm import backends, precision
from torch_ocl.gemm.backends.backend import Backend, memory_seconds
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.loaders.split import CHUNK, split
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.gemm.solvers import split_operand
from torch_ocl.plan import Builder, View
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import round_up
from torch_ocl.tuning.solver import Config

_SPLITS = (1, 2, 4, 8, 16, 32)
_SHORTEST_PART = 32
_ADDING_SECONDS = 4e-8  # for each part, however few the sums


@dataclass(frozen=True)
class PartialProduct:
    """Of a batch of matrices: a @ b.T."""

    backend: Backend
    config: Config
    splits: int
    depth: int  # k, with the zeros that both operands must be padded with
    planes: int  # 0 where the back end reads a's own memory
    seconds: float

    def split(self, p: Builder, a: View) -> View | None:
        """The planes of a contiguous `a`, stacked, if the back end needs any. Whoever changes `a` may update them."""
        if not self.planes:
            return None
        first, stride = split(p, a, self.planes)
        return first.as_strided((self.planes, *first.sizes), (stride, *first.strides))

    def multiply(self, p: Builder, a: View, planes: View | None, b: View) -> View:
        """The sums, of sizes (batch, splits, m, n)."""
        sums = p.empty((a.sizes[0], self.splits, a.sizes[1], b.sizes[1]), compute_dtype(b.dtype))
        left = Matrix.of(self._parts(planes.select(0, 0)), planes.strides[0]) if planes else Matrix.of(self._parts(a))
        count, parts = self.planes or 1, self._parts(b)
        right = split_operand(p, parts, count) if self.backend in backends.SPLIT else Matrix.of(parts)
        self.backend.multiply(p, Product(left, right, Matrix.of(sums), planes=count), self.config)
        return sums

    def _parts(self, operand: View) -> View:
        return operand.view((*operand.sizes[:2], self.splits, self.depth // self.splits)).transpose(1, 2)


def fastest(p: Builder, extent: Extent, may_pad: bool) -> PartialProduct | None:
    """By the estimates. The extent's dtype is the operands'."""
    options = (option for option in _options(p, extent) if may_pad or option.depth == extent.k)
    return min(options, key=lambda option: option.seconds, default=None)


def _options(p: Builder, whole: Extent) -> Iterator[PartialProduct]:
    dtype = whole.dtype
    plain = () if precision.must_split(p.settings, dtype) else backends.PLAIN
    usable = [backend for backend in plain if backend.applies(p, dtype)]
    for backend in filter(None, (*usable, backends.split_backend(p, dtype))):
        is_split = backend in backends.SPLIT
        planes = precision.planes(p.settings, dtype) if is_split and dtype == torch.float32 else 0
        for splits in (count for count in _SPLITS if count == 1 or count * _SHORTEST_PART <= whole.k):
            depth = round_up(whole.k, CHUNK * splits) if is_split or splits > 1 else whole.k
            extent = replace(whole, batch=whole.batch * splits, k=depth // splits, planes=planes or 1)
            adding = splits * _ADDING_SECONDS + memory_seconds(p.device, 4 * extent.batch * extent.m * extent.n)
            for config in backend.configs(p, extent):
                if not config.get("split_k"):
                    seconds = backend.estimate(p, extent, config) + adding
                    yield PartialProduct(backend, config, splits, depth, planes, seconds)
