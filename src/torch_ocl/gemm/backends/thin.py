"""A backend for a few rows times a large matrix, where only reading that matrix takes time."""

import torch

from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, Backend, memory_seconds
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder, Kernel, View
from torch_ocl.plan.layout import ceil_div, round_up
from torch_ocl.tuning.solver import Config

_ROWS = 4  # of the thin operand, for each work-group
_MOST_CPU_COLUMNS = 2048


class Thin(Backend):
    name = "thin"

    def applies(self, p: Builder, dtype: torch.dtype) -> bool:
        return p.device.work_group >= 256 and dtype.is_floating_point and dtype.itemsize <= 4

    def configs(self, p: Builder, extent: Extent) -> list[Config]:
        return [{}] if min(extent.m, extent.n) <= (4 if p.device.is_gpu else 1) * _ROWS else []

    def estimate(self, p: Builder, extent: Extent, config: Config) -> float:
        thin, wide = sorted((extent.m, extent.n))
        repeats = extent.batch * ceil_div(thin, _ROWS)
        reading = memory_seconds(p.device, repeats * wide * extent.k * extent.dtype.itemsize)
        if not p.device.is_gpu:
            return LAUNCH_SECONDS + reading
        across = _across(p, extent) if extent.is_along_k else 8
        rounds = ceil_div(repeats * ceil_div(wide, across), 8 * p.device.multiprocessors)
        # So much of k has its loads in flight at once.
        step = 16384 // across // extent.dtype.itemsize if extent.is_along_k else 256
        latency = rounds * (1e-6 + extent.k / step * 0.64e-6)
        return LAUNCH_SECONDS + max(latency, reading * (1 if thin == 1 else 1.5))

    def multiply(self, p: Builder, product: Product, config: Config) -> None:
        if product.extent.m > product.extent.n:
            product = product.transposed()
        (self.multiply_on_gpu if p.device.is_gpu else self._multiply_on_cpu)(p, product)

    def _multiply_on_cpu(self, p: Builder, product: Product) -> None:
        extent = product.extent
        constants, arguments = product.for_kernel(product.a.layout("a", 1), product.b.layout("b", 1))
        b_step = (product.b.rows if product.b.along_rows else product.b.columns)[-1].stride
        is_dense = b_step == 1 and (product.b.along_rows or product.a.columns[-1].stride == 1)
        rows = 1 if extent.m == 1 else _ROWS
        kernel = Kernel(
            "gemm/backends/thin_cpu.cl", ROWS=rows, MOST_N=_MOST_CPU_COLUMNS, is_dense=is_dense, **constants
        )
        tile_n = min(_MOST_CPU_COLUMNS, round_up(ceil_div(extent.n, p.device.multiprocessors), 16))
        tiles_n = ceil_div(extent.n, tile_n)
        p.launch(kernel, [extent.batch * tiles_n], [1], tile_n=tile_n, tiles_n=tiles_n, **arguments)

    def multiply_on_gpu(self, p: Builder, product: Product, twin: View | None = None) -> None:
        """`twin` is laid out as b is, and statements read its product under that name."""
        extent = product.extent
        b = product.b.layout("b", 4 if product.b.along_rows else 16 // product.b.tensor.dtype.itemsize)
        rows = 1 if extent.m == 1 else _ROWS
        # Of 256 work-items, this many lie along b's rows, and the rest share each row's k.
        across = _across(p, extent) if not b.along_rows else 8 if b.width == 1 else 4
        across = 4 if twin else across
        columns = across * (b.width if b.along_rows else 1)
        a = product.a.layout("a", 1 if product.a.along_rows or b.along_rows else b.width)
        uses_dots = p.device.packed_dots and a.width > 1 and product.a.tensor.dtype == torch.float16
        constants, arguments = product.for_kernel(a, b)
        arguments |= {"twin": twin} if twin else {}
        kernel = Kernel("gemm/backends/thin_gpu.cl", ROWS=rows, ACROSS=across, uses_dots=uses_dots, **constants)
        tiles_m, tiles_n = ceil_div(extent.m, rows), ceil_div(extent.n, columns)
        p.launch(kernel, [extent.batch * tiles_m * tiles_n], [256], tiles_m=tiles_m, tiles_n=tiles_n, **arguments)


def _across(p: Builder, extent: Extent) -> int:
    """The rows of an operand along k that a work-group reads. Short ones would leave most of 32 work-items idle."""
    is_short = extent.k * extent.dtype.itemsize <= 512
    fills_device = extent.batch * (max(extent.m, extent.n) // 64) >= 4 * p.device.multiprocessors
    return 64 if is_short and fills_device else 8
