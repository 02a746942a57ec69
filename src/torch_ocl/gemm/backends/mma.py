"""The core for NVIDIA's matrix units from Ampere on, within the 48 KB of local memory that OpenCL gives."""

from typing import Any

from torch_ocl.gemm import precision
from torch_ocl.gemm.backends.nvidia import NvidiaCore, stage_bytes
from torch_ocl.gemm.backends.tiled import Tile
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder

_LOCAL_BYTES = 48 << 10


class Mma(NvidiaCore):
    name = "mma"
    template = "gemm/backends/mma.cl"
    runs_on = ("mma", "wgmma")
    work_items = 256

    def shapes(self, p: Builder, extent: Extent) -> list[tuple[int, int]]:
        return [(128, 128), (128, 64), (64, 128), (64, 64)]

    def tile(self, p: Builder, extent: Extent, m: int, n: int) -> Tile:
        k = 32 if extent.planes == 1 else 16
        # Data-centre chips (8.0, 9.0, 10.0) have two to four times the units of the others.
        peak = 640 if p.device.ptx in (80, 90, 100) else 230
        multiply_adds = peak * (0.75 if m * n < 128**2 else 1) if extent.planes == 1 else peak * (1 if m < n else 0.8)
        cycles = len(precision.passes(extent.planes)) * m * n * k / multiply_adds
        return Tile(m, n, k, cycles, 2000 + m * n / 10, 400, resident=2)

    def constants(self, p: Builder, product: Product, tile: Tile) -> dict[str, Any]:
        stages = min(4, _LOCAL_BYTES // stage_bytes(product.planes, tile.m, tile.n, tile.k))
        return super().constants(p, product, tile) | {"STAGES": stages}
