"""Many tiny products, whose time is only that of reading and writing them. A tile would be mostly padding.

It is no solver: nothing else comes near it, and a new solver would outdate the find-db's rankings.
"""

from dataclasses import replace

from torch_ocl.gemm import precision
from torch_ocl.gemm.loaders.matrix import Layout, Matrix
from torch_ocl.gemm.problem import Problem
from torch_ocl.gemm.product import Product
from torch_ocl.plan import Builder, Divisor, Kernel
from torch_ocl.plan.layout import ceil_div

_LARGEST = 16
_FEWEST = 128  # fewer matrices take only a launch's time on any back end, and do not repay a program of their own
_CPU_RUN = 64  # matrices for each work-item


def applies(p: Builder, problem: Problem) -> bool:
    is_tiny = max(problem.m, problem.n, problem.k) <= _LARGEST and problem.batch >= _FEWEST
    return is_tiny and not precision.must_split(p.settings, problem.dtype)


def multiply(p: Builder, product: Product) -> None:
    extent = product.extent
    rows, columns, depth = (_gpu_block if p.device.is_gpu else _cpu_block)(product)
    a, b = _layout(p, product.a, "a", rows, depth), _layout(p, product.b, "b", columns, depth)
    constants, arguments = product.for_kernel(a, b)
    constants["OUT"] = _layout(p, product.out, "out", 1, columns if extent.n % columns == 0 else 1)
    constants["LAYOUTS"] = tuple(constants["OUT"] if own.name == "out" else own for own in constants["LAYOUTS"])
    constants["SPANS"] = (rows == extent.m, columns == extent.n, depth == extent.k)
    kernel = Kernel("gemm/backends/tiny.cl", ROWS=rows, COLUMNS=columns, DEPTH=depth, RUN=_CPU_RUN, **constants)
    if p.device.is_gpu:
        down, across = ceil_div(extent.m, rows), ceil_div(extent.n, columns)
        p.launch_each(kernel, extent.batch * down * across, down=Divisor(down), across=Divisor(across), **arguments)
    else:
        p.launch(kernel, [ceil_div(extent.batch, _CPU_RUN)], [1], **arguments)


def _gpu_block(product: Product) -> tuple[int, int, int]:
    """Neighbouring work-items write neighbouring elements. Larger matrices take more rows, or the cache would bound."""
    extent = product.extent
    has_vectors = extent.m > 1 or product.b.along_rows
    widths = (4, 2) if has_vectors and not product.out.along_rows else ()
    columns = next((width for width in widths if product.out.allows_vectors(width)), 1)
    rows = 4 if extent.m > 8 else 2 if extent.m > 4 else 1
    return rows, columns, _depth(extent.k)


def _cpu_block(product: Product) -> tuple[int, int, int]:
    extent = product.extent
    rows = 8 if extent.m % 8 == 0 else min(extent.m, 4)  # each block gathers b's terms anew
    return rows, 8 if extent.n >= 8 else min(extent.n, 4), _depth(extent.k)


def _depth(k: int) -> int:
    return next(depth for depth in (4, 3, 2, 1) if k % depth == 0)


def _layout(p: Builder, matrix: Matrix, name: str, rows: int, columns: int) -> Layout:
    """With vectors that span one side of a block. A CPU takes them at any alignment."""
    width, (inner,) = (rows, matrix.rows) if matrix.along_rows else (columns, matrix.columns)
    layout = matrix.layout(name, 1)
    has_vectors = matrix.allows_vectors(width) if p.device.is_gpu else inner.stride == 1
    return replace(layout, width=width) if has_vectors and width != 3 else layout
