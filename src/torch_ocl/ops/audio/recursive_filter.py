"""The feedback half of `lfilter`. compat/audio.py sends torchaudio's op here."""

from torch_ocl.kernels.copy import contiguous, copy
from torch_ocl.plan import Builder, Kernel, View, planner, require
from torch_ocl.plan.layout import ceil_div

MOST_IN_REGISTERS = 24  # past outputs; a longer filter reads them from memory
STEPS_IN_LAUNCH = 1 << 19  # multiply-adds that wait for each other, which keeps a launch far from a display's watchdog


@planner("ocl::recursive_filter")
def recursive_filter(p: Builder, x: View, weights: View, padded: View) -> None:
    """`padded` has the `order - 1` outputs before the first, and takes the new ones. `weights` go from old to new."""
    require(x.ndim == padded.ndim == 3 and weights.ndim == 2, "expected batches of channels, and a filter for each")
    (batch, channels, samples), order = x.sizes, weights.sizes[1]
    require(order > 0 and weights.sizes[0] == channels, "expected a filter for each channel")
    require(padded.sizes == (batch, channels, samples + order - 1), "the output has the wrong size")
    require(x.dtype == weights.dtype == padded.dtype and x.dtype.is_floating_point, "expected floats of one dtype")
    if not x.numel:
        return
    x, weights, out, rows = contiguous(p, x), contiguous(p, weights), contiguous(p, padded), batch * channels
    kernel = Kernel("ops/audio/recursive_filter.cl", held=order - 1 if order <= MOST_IN_REGISTERS + 1 else 0)
    side_by_side = p.device.multiprocessors * (p.device.multiprocessor_lanes if p.device.is_gpu else 16)
    stretch = max(1, STEPS_IN_LAUNCH // (order * ceil_div(rows, side_by_side)))
    sizes = {"channels": channels, "samples": samples, "order": order}
    for first in range(0, samples, stretch):
        end = min(first + stretch, samples)
        p.launch_each(kernel, rows, out=out, x=x, weights=weights, first=first, end=end, **sizes)
    if out != padded:
        copy(p, padded, out)
