"""What NVIDIA's matrix-unit cores share."""

from typing import Any

import torch

from torch_ocl.gemm import precision
from torch_ocl.gemm.backends.self_test import passes_self_test
from torch_ocl.gemm.backends.tiled import Tile, TiledCore
from torch_ocl.gemm.loaders.matrix import Layout, Matrix
from torch_ocl.gemm.loaders.split import CHUNK
from torch_ocl.gemm.product import Product
from torch_ocl.plan import Builder

STAGING_BYTES = 8 * 8 * (64 + 8) * 4  # for each of 8 warps, 8 rows of 64 sums, padded against bank conflicts


class NvidiaCore(TiledCore):
    load_width = CHUNK
    runs_on: tuple[str, ...]  # values of Capabilities.matrix_units

    def applies(self, p: Builder, dtype: torch.dtype) -> bool:
        device = p.device
        has_units = device.is_gpu and device.matrix_units in self.runs_on and device.ptx >= 80
        fits = device.work_group >= self.work_items and device.local_memory >= 48 << 10
        return has_units and fits and dtype.is_floating_point and dtype.itemsize <= 4 and passes_self_test(self, device)

    def layout(self, operand: Matrix, name: str, tile_rows: int) -> Layout:
        assert operand.allows_vectors(CHUNK)
        return super().layout(operand, name, tile_rows)

    def constants(self, p: Builder, product: Product, tile: Tile) -> dict[str, Any]:
        element = "f16" if product.a.tensor.dtype == torch.float16 else "bf16"
        passes = precision.passes(product.planes)
        return {"PLANES": product.planes, "PASSES": passes, "ELEMENT": element, "STAGING_BYTES": STAGING_BYTES}


def stage_bytes(planes: int, m: int, n: int, k: int) -> int:
    return 2 * planes * (m + n) * k
