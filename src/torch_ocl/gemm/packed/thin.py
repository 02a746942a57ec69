"""A few rows times a packed weight, which is decoded in registers and never written."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch_ocl.gemm.epilogue import Epilogue
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.packed.formats import CHUNK, Format, Packed
from torch_ocl.gemm.product import Product
from torch_ocl.kernels.batch import batched
from torch_ocl.kernels.copy import copy
from torch_ocl.plan import Builder, Declined, Divisor, Failure, Kernel, View
from torch_ocl.plan.layout import ceil_div

FEW_ROWS = 16
BAD_EXPERT = Failure("an index is out of range for the packed weight's experts")
_CPU_TILE = 64  # rows of the weight for each work-item


@dataclass(frozen=True)
class Tiling:
    """Of the GPU's kernel. All are powers of two."""

    lanes: int  # work-items in a team, which take neighbouring chunks of the same rows; at least a block's chunks
    teams: int  # in a work-group
    rows: int  # of the weight, for each team; at most `lanes` over the rows of x in a pass

    def row_words(self, format: Format) -> int:
        """The 16-byte words that hold a row's bytes for one step, wherever they begin."""
        return ceil_div(format.bytes_for(self.lanes * CHUNK), 16) + 1

    def local_words(self, format: Format, x_rows: int) -> int:
        """The staged rows, or else the partial sums. The table follows."""
        sums = self.teams * (self.rows * x_rows * (self.lanes + 1) + self.lanes)
        return max(self.teams * self.rows * self.row_words(format) + 1, ceil_div(sums, 4))


def choose_tiling(p: Builder, weight: Packed, x_rows: int, weights: int) -> Tiling:
    """Work-groups are small, so that some of a multiprocessor's load while others multiply."""
    chunks, items = weight.columns // CHUNK, min(p.device.group_size, 64)
    has_long_steps = x_rows == weights == 1 and weight.format.bytes_for(CHUNK) >= 32  # 8 bits a weight, or more
    rows = 1 if p.device.registers < 128 else 2 if has_long_steps else 4
    # The most lanes of which few are idle in the last step. With one row, a lane needs more steps to be worth starting.
    lanes = next((n for n in (64, 32) if n <= min(items, 32 * rows) and -chunks % n <= chunks / 7), 16)
    return Tiling(lanes, items // lanes, rows)


def applies(p: Builder, rows: int, weight: Packed) -> bool:
    return rows <= FEW_ROWS and not weight.is_ragged and (p.device.work_group >= 16 or not p.device.is_gpu)


def multiply(
    p: Builder,
    out: View,
    x: View,
    weight: Packed,
    epilogue: Epilogue[View],
    *,
    indices: View | None = None,
    twin: Packed | None = None,
) -> None:
    """With `indices`, each row of out has its own matrix of the stack. Statements read `x @ twin.T` as `twin`."""
    if not applies(p, 1, weight):
        raise Declined("a packed product needs 16 work-items in a group")
    m, x = out.sizes[0], _aligned(p, x)
    x_rows = 1 if indices else min(_most_x_rows(p), 1 << (m - 1).bit_length())
    result = Matrix.of(out)
    constants, arguments = Product(result, result, result, epilogue.map(Matrix.of)).for_kernel(None, None)
    constants |= weight.constants | {"X_ROWS": x_rows}
    passes = ceil_div(m, x_rows)
    arguments |= weight.arguments() | {"x": x, "x_stride": x.strides[0], "m": m, "passes": Divisor(passes)}
    arguments |= {"n": weight.rows, "chunks": weight.columns // CHUNK, "indices": indices}
    if indices:
        arguments |= {"experts": weight.shape[0], "share": Divisor(m // x.sizes[0]), "bad_index": BAD_EXPERT}
    if twin:
        constants["twin"] = True
        arguments |= twin.arguments("twin_")
    if not p.device.is_gpu:
        kernel = Kernel("gemm/packed/packed_thin_cpu.cl", TILE=_CPU_TILE, **constants)
        p.launch(kernel, [passes * ceil_div(weight.rows, _CPU_TILE)], [1], **arguments)
        return
    weights = 2 if twin else 1
    tiling = choose_tiling(p, weight, x_rows, weights)
    sizes = {"ROW_WORDS": tiling.row_words(weight.format), "LOCAL_WORDS": tiling.local_words(weight.format, x_rows)}
    kernel = Kernel("gemm/packed/packed_thin_gpu.cl", TILING=tiling, is_staged=True, **sizes, **constants)
    columns = tiling.teams * tiling.rows // weights
    p.launch(kernel, [passes * ceil_div(weight.rows, columns)], [tiling.teams * tiling.lanes], **arguments)


def takes_twin(p: Builder, rows: int, weight: Packed, twin: Packed) -> bool:
    def form(packed: Packed) -> object:
        return packed.constants, tuple(packed.shape), [side.dtype for side in packed.sides]

    has_room = p.device.is_gpu and p.device.registers >= 128
    return has_room and applies(p, rows, weight) and form(weight) == form(twin)


def side_by_side(p: Builder, x: View, products: Sequence[tuple[View, Packed, Epilogue[View]]]) -> None:
    """One launch for each format among the products, each of which is a result, a weight and an epilogue."""
    x = _aligned(p, x)
    with batched(p):
        for out, weight, epilogue in products:
            multiply(p, out, x, weight, epilogue)


def _most_x_rows(p: Builder) -> int:
    """In one pass over the weight."""
    return 4 if not p.device.is_gpu or p.device.registers > 128 else 2 if p.device.registers == 128 else 1


def _aligned(p: Builder, x: View) -> View:
    is_aligned = x.alignment == 16 and (x.sizes[0] == 1 or x.strides[0] * x.dtype.itemsize % 16 == 0)
    if x.strides[1] == 1 and (is_aligned or not p.device.is_gpu):
        return x
    return p.derive(x, "aligned rows", lambda: copy(p, p.empty(x.sizes, x.dtype), x))
