"""The bf16 passes on a device without matrix units, as one plain product each. It shows a level's real error."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from torch_ocl.gemm import precision
from torch_ocl.gemm.backends.backend import Backend
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder
from torch_ocl.tuning.solver import Config


class Emulated(Backend):
    name = "emulated"

    def __init__(self, plain_backends: Sequence[Backend]) -> None:
        self._plain_backends = plain_backends

    def applies(self, p: Builder, dtype: torch.dtype) -> bool:
        return precision.must_split(p.settings, dtype)

    def configs(self, p: Builder, extent: Extent) -> list[Config]:
        return self._plain(p).configs(p, replace(extent, planes=1))

    def estimate(self, p: Builder, extent: Extent, config: Config) -> float:
        return len(precision.passes(extent.planes)) * self._plain(p).estimate(p, replace(extent, planes=1), config)

    def multiply(self, p: Builder, product: Product, config: Config) -> None:
        passes = precision.passes(product.planes)
        for index, (a_plane, b_plane) in enumerate(passes):
            one_pass = replace(product, a=_plane(product.a, a_plane), b=_plane(product.b, b_plane), planes=1)
            self._plain(p).multiply(p, one_pass.part(index == 0, index == len(passes) - 1), config)

    def _plain(self, p: Builder) -> Backend:
        return next(backend for backend in self._plain_backends if backend.applies(p, torch.float32))


def _plane(matrix: Matrix, plane: int) -> Matrix:
    first = matrix.tensor
    return replace(matrix, tensor=first.as_strided(first.sizes, first.strides, plane * matrix.plane_stride))
