"""The bf16 passes on a device without matrix units, as one plain product each. It shows a level's real error."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from torch_ocl.gemm import precision
from torch_ocl.gemm.backends.backend import Core
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder
from torch_ocl.tuning.solver import Config


class Emulated(Core):
    name = "emulated"

    def __init__(self, plain_cores: Sequence[Core]) -> None:
        self._plain_cores = plain_cores

    def applies(self, p: Builder, dtype: torch.dtype) -> bool:
        return precision.must_split(p.settings, dtype)

    def configs(self, p: Builder, extent: Extent) -> list[Config]:
        return self._plain(p).configs(p, replace(extent, planes=1))

    def estimate(self, p: Builder, extent: Extent, config: Config) -> float:
        return len(precision.passes(extent.planes)) * self._plain(p).estimate(p, replace(extent, planes=1), config)

    def multiply(self, p: Builder, product: Product, config: Config) -> None:
        for a_plane, b_plane in precision.passes(product.planes):
            one_pass = replace(product, a=_plane(product.a, a_plane), b=_plane(product.b, b_plane), planes=1)
            self._plain(p).multiply(p, one_pass, config)
            product = replace(product, addend=product.out, beta=None)

    def _plain(self, p: Builder) -> Core:
        return next(core for core in self._plain_cores if core.applies(p, torch.float32))


def _plane(matrix: Matrix, plane: int) -> Matrix:
    first = matrix.tensor
    return replace(matrix, tensor=first.as_strided(first.sizes, first.strides, plane * matrix.plane_stride))
