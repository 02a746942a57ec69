"""Non-maximum suppression."""

import torch

from torch_ocl.kernels.copy import zeros
from torch_ocl.kernels.indexed import gather, slices_along
from torch_ocl.kernels.sort import sort_rows
from torch_ocl.plan import Builder, Divisor, Kernel, Number, View, require, routine
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import ceil_div
from torch_ocl.runtime.launcher import run

SLAB = 2048  # boxes whose overlaps are held at once, which bounds the memory and each launch's time


@routine("torchvision::nms")
def nms(boxes: torch.Tensor, scores: torch.Tensor, threshold: float) -> torch.Tensor:
    require(scores.ndim == 1 and boxes.shape == (len(scores), 4), "expected N boxes of 4 coordinates, and N scores")
    require(boxes.is_floating_point(), "the boxes must be floating-point")
    order, is_kept = run(_survivors, boxes, scores, threshold)
    return order.masked_select(is_kept)


def _survivors(p: Builder, boxes: View, scores: View, threshold: float) -> tuple[View, View]:
    """The boxes' numbers from the best score down, and which of those are kept."""
    total, words = scores.numel, ceil_div(scores.numel, 32)
    order = sort_rows(p, scores.unsqueeze(0), descending=True)[1].view([total])
    boxes = gather(p, slices_along(boxes, 0, order))
    suppressed, is_kept = zeros(p, [words], torch.int32), p.empty([total], torch.bool)
    limit = Number(_rounded_down(threshold, compute_dtype(boxes.dtype)), boxes.dtype)
    for first in range(0, total, SLAB):
        rows = min(SLAB, total - first)
        slab = {"overlaps": p.empty((rows, words), torch.int32), "first": first, "words": words}
        kernel = Kernel("ops/vision/overlaps.cl")
        p.launch_each(
            kernel,
            rows * words,
            writes=["overlaps"],
            boxes=boxes,
            total=total,
            rows=Divisor(rows),
            threshold=limit,
            **slab,
        )
        local = p.device.group_size if p.device.is_gpu else 1
        kernel = Kernel("ops/vision/suppress.cl")
        p.launch(
            kernel,
            [1],
            [local],
            writes=["suppressed", "is_kept"],
            rows=rows,
            suppressed=suppressed,
            is_kept=is_kept,
            **slab,
        )
    return order, is_kept


def _rounded_down(threshold: float, dtype: torch.dtype) -> float:
    """The CPU compares in float64. A narrower overlap exceeds the threshold just when it exceeds this."""
    rounded = torch.tensor(threshold, dtype=dtype, device="cpu")
    return (rounded if rounded.item() <= threshold else rounded.nextafter(rounded - 1)).item()
