"""The CPU backend: each work-item packs panels that fit its caches, and multiplies them in vector registers."""

import torch

from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, Backend, memory_seconds
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder, Kernel
from torch_ocl.plan.layout import ceil_div, round_up
from torch_ocl.tuning.solver import Config

_BLOCK_M, _BLOCK_N = 6, 16  # the sums of one panel, which stay in registers
_MOST_M, _MOST_N, _DEPTH = 528, 256, 256


class Vectors(Backend):
    name = "vectors"

    def applies(self, p: Builder, dtype: torch.dtype) -> bool:
        return not p.device.is_gpu

    def configs(self, p: Builder, extent: Extent) -> list[Config]:
        return [{}]

    def estimate(self, p: Builder, extent: Extent, config: Config) -> float:
        device = p.device
        padded = extent.batch * round_up(extent.m, _BLOCK_M) * round_up(extent.n, _BLOCK_N) * extent.k
        rate = device.multiprocessors * device.cycles_per_second * 1.6 * max(device.vector_width, 1)
        elements = extent.batch * (extent.m * extent.k + extent.n * extent.k + extent.m * extent.n)
        return LAUNCH_SECONDS + padded / rate + memory_seconds(device, elements * extent.dtype.itemsize)

    def multiply(self, p: Builder, product: Product, config: Config) -> None:
        extent = product.extent
        most_m = _MOST_M // 2 if extent.dtype.itemsize == 8 else _MOST_M  # a tile lives on the stack
        tile_m, tile_n = _tile_sizes(extent, most_m, p.device.multiprocessors)
        tiles_m, tiles_n = ceil_div(extent.m, tile_m), ceil_div(extent.n, tile_n)
        constants, arguments = product.for_kernel(product.a.layout("a", 1), product.b.layout("b", 1))
        arguments |= {"a_span": product.a.tensor.span, "b_span": product.b.tensor.span}
        constants["TWO_PANELS"] = p.device.vector_width >= 16 and extent.dtype.itemsize < 8  # a register holds one
        kernel = Kernel("gemm/backends/vectors.cl", MOST_M=most_m, MOST_N=_MOST_N, DEPTH=_DEPTH, **constants)
        arguments |= {"tile_m": tile_m, "tile_n": tile_n, "tiles_m": tiles_m, "tiles_n": tiles_n, "depth": extent.k}
        p.launch(kernel, [extent.batch * tiles_m * tiles_n], [1], **arguments)


def _tile_sizes(extent: Extent, most_m: int, units: int) -> tuple[int, int]:
    """The tiles that finish soonest, counting the packing that each repeats."""

    def sizes(length: int, most: int, block: int) -> set[int]:
        fewest = ceil_div(length, most)
        return {round_up(ceil_div(length, count), block) for count in range(fewest, fewest + min(units, 32) + 1)}

    def cost(tile: tuple[int, int]) -> int:
        m, n = tile
        return ceil_div(extent.batch * ceil_div(extent.m, m) * ceil_div(extent.n, n), units) * (m * n + 24 * (m + n))

    return min(
        ((m, n) for m in sizes(extent.m, most_m, _BLOCK_M) for n in sizes(extent.n, _MOST_N, _BLOCK_N)), key=cost
    )
