"""Chooses how to multiply by a packed weight: as it is read for a few rows, and otherwise a panel at a time."""

import functools
from collections.abc import Iterator

from torch_ocl import gemm
from torch_ocl.gemm.epilogue import Epilogue
from torch_ocl.gemm.loaders.split import workspace_bound
from torch_ocl.gemm.packed import thin
from torch_ocl.gemm.packed.expansion import expand
from torch_ocl.gemm.packed.formats import RUN, Packed
from torch_ocl.kernels.copy import contiguous
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.capabilities import FITTED_LANES, LONGEST_LAUNCH_SECONDS
from torch_ocl.plan.layout import ceil_div, round_up

_GPU_PANEL_BYTES, _CPU_PANEL_BYTES = 128 << 20, 16 << 20
_PANEL_STEP = 256  # whole tiles of every back end, and whole blocks of every format


def linear(p: Builder, out: View, x: View, weight: Packed, epilogue: Epilogue[View]) -> None:
    """out = epilogue(x @ weight.T), for matrices with no size of 0. The epilogue's tensors have out's sizes."""
    if thin.applies(p, x.sizes[0], weight):
        thin.multiply(p, out, x, weight, epilogue)
        return
    for start, length in _panels(p, weight.rows, weight.columns * x.dtype.itemsize):
        panel = expand(p, p.empty((length, weight.columns), x.dtype), weight, first_row=start)
        cut = functools.partial(View.narrow, dim=1, start=start, length=length)
        gemm.matmul(p, cut(out), x, panel.transpose(0, 1), epilogue.map(cut))


def linear_gradient(p: Builder, out: View, gradient: View, weight: Packed) -> None:
    """out = gradient @ weight. Panels hold whole columns, so that each sum is rounded once."""
    for start, length in _panels(p, weight.columns, weight.rows * gradient.dtype.itemsize):
        panel = expand(p, p.empty((weight.rows, length), gradient.dtype), weight, first_column=start)
        gemm.matmul(p, out.narrow(1, start, length), gradient, panel)


def experts_product(p: Builder, out: View, x: View, weight: Packed, indices: View) -> None:
    """out[i] = weight[indices[i]] @ x[i // share], where `share` neighbouring indices have the same row of x."""
    share = indices.numel // x.sizes[0]
    for start, length in _launches(p, x.sizes[0], share * weight.rows * weight.columns):
        own_out, own_indices = (tensor.narrow(0, start * share, length * share) for tensor in (out, indices))
        thin.multiply(p, own_out, x.narrow(0, start, length), weight, Epilogue(), indices=own_indices)


def experts_gradient(p: Builder, out: View, gradient: View, weight: Packed, indices: View) -> None:
    """out[i] = gradient[i] @ weight[indices[i]]."""
    gradient, runs = contiguous(p, gradient), weight.columns // RUN
    for start, length in _launches(p, indices.numel, weight.rows * weight.columns):
        p.launch_each(
            Kernel("gemm/packed/experts_gradient.cl", **weight.constants),
            length * runs,
            out=out.narrow(0, start, length),
            gradient=gradient.narrow(0, start, length),
            indices=indices.narrow(0, start, length),
            runs=Divisor(runs),
            rows=weight.rows,
            experts=weight.shape[0],
            bad_index=thin.BAD_EXPERT,
            **weight.arguments(),
        )


def _panels(p: Builder, lines: int, line_bytes: int) -> Iterator[tuple[int, int]]:
    bound = min(workspace_bound(p.device), _GPU_PANEL_BYTES if p.device.is_gpu else _CPU_PANEL_BYTES)
    most = max(bound // line_bytes // _PANEL_STEP, 1) * _PANEL_STEP
    return _cuts(lines, round_up(ceil_div(lines, ceil_div(lines, most)), _PANEL_STEP))


def _launches(p: Builder, rows: int, weights_in_row: int) -> Iterator[tuple[int, int]]:
    """Each is short enough for a display's watchdog, at 16 instructions for a weight."""
    weights_in_second = p.device.multiprocessors * p.device.cycles_per_second * FITTED_LANES / 16
    return _cuts(rows, max(int(LONGEST_LAUNCH_SECONDS * weights_in_second / weights_in_row), 1))


def _cuts(count: int, step: int) -> Iterator[tuple[int, int]]:
    return ((start, min(step, count - start)) for start in range(0, count, step))
