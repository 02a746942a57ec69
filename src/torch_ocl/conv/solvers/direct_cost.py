"""The time of direct.cl, from the steps that its loops take. They can far outnumber the products.

A GPU's neighbouring work-items move in step, so all of them wait through a tap that any of them meets.
"""

import math
import operator
from typing import NamedTuple

from torch_ocl.conv.geometry import Geometry
from torch_ocl.plan import Capabilities
from torch_ocl.plan.layout import dense_strides

LANES = 32  # work-items that move in step
LINE_BYTES = 128
GPU_ITEMS_FOR_EACH_UNIT = 512


class Work(NamedTuple):
    """What work-items that move in step do, or the cycles that each such thing takes."""

    start: float
    tests: float  # of whether a tap meets the input
    divisions: float  # by the stride
    products: float
    lines: float  # of the cache, that its loads touch


# Fitted to the system db's timings on an H100, and on PoCL.
_GPU_CYCLES = Work(start=62, tests=5, divisions=13, products=2.5, lines=0.53)
_CPU_CYCLES = Work(start=105, tests=3, divisions=8, products=5.4, lines=0)
_GPU_LOAD_LATENCY = 126  # cycles for each of a work-item's products, however few others run


def parallel_items(device: Capabilities) -> int:
    return device.multiprocessors * (GPU_ITEMS_FOR_EACH_UNIT if device.is_gpu else device.group_size)


def seconds(device: Capabilities, problem: Geometry) -> float:
    lanes = LANES if device.is_gpu else 1
    work, items = _work(problem, lanes), math.prod(problem.written_sizes)
    cycles = sum(map(operator.mul, work, _GPU_CYCLES if device.is_gpu else _CPU_CYCLES))
    items_on_each = max(items / device.multiprocessors, min(items, device.group_size))  # it takes whole work-groups
    latency = _GPU_LOAD_LATENCY * work.products if device.is_gpu else 0
    return math.hypot(items_on_each / lanes * cycles, latency) / device.cycles_per_second


def _work(problem: Geometry, lanes: int) -> Work:
    spans = _spans(problem, lanes)
    filters, channels = problem.weight[0] // problem.groups, problem.weight[1]
    x, w, y = (dense_strides(sizes, problem.order) for sizes in (problem.input, problem.weight, problem.output))
    first, second, *spatial = spans
    # For each operand that is read, how many values of an index the lanes have, and that index's stride.
    tests: float
    divisions: float
    if problem.direction == "backward_weights":
        tests, divisions, products = problem.depth, 0, float(problem.depth)
        taps = [(span, step * spread) for span, step, spread in zip(spatial, x[2:], problem.dilation, strict=True)]
        reads = [(first / filters, channels * x[1]), (second, x[1]), *taps], [(first, y[1])]
    elif problem.direction == "forward":
        tests, divisions, products = math.prod(problem.weight[2:]), 0, float(problem.depth)
        pixels = [(span, step * stride) for span, step, stride in zip(spatial, x[2:], problem.stride, strict=True)]
        reads = [(first, x[0]), (second / filters, channels * x[1]), *pixels], [(second, w[0])]
    else:
        divisions, met = _walk(problem, spatial)
        tests, products = divisions, filters * met
        outputs = zip(spatial, problem.stride, problem.output[2:], y[2:], strict=True)
        pixels = [(min(span / stride, size), step) for span, stride, size, step in outputs]
        groups = second / channels
        reads = (
            [(first, y[0]), (groups, filters * y[1]), *pixels],
            [(groups, filters * w[0]), (min(second, channels), w[1])],
        )
    return Work(1, tests, divisions, products, products * sum(_lines(read, problem.dtype.itemsize) for read in reads))


def _spans(problem: Geometry, lanes: float) -> list[float]:
    """How many positions along each dimension of the result neighbouring work-items write."""
    spans = [1.0] * len(problem.order)
    for dim in reversed(problem.order):
        spans[dim] = min(lanes, problem.written_sizes[dim])
        lanes /= spans[dim]
    return spans


def _walk(problem: Geometry, spans: list[float]) -> tuple[float, float]:
    """The taps that neighbouring positions of the input test, and those that any of them meets, on average."""
    tested, met = 0.0, 1.0
    dims = zip(spans, problem.input[2:], problem.weight[2:], problem.output[2:], problem.stride, strict=True)
    for span, size, taps, outputs, stride in dims:
        tested += met * taps * (taps > 1 or size > 1)  # a tap that is not met skips the later axes
        covered = outputs * min(span, stride) + max(span - stride, 0)
        met *= taps * min(covered / size, 1)
    return tested, met


def _lines(indices: list[tuple[float, int]], itemsize: int) -> float:
    runs, length = 1.0, 0.0
    for count, stride in indices:
        if stride * itemsize < LINE_BYTES:
            length += max(count - 1, 0) * stride * itemsize
        else:
            runs *= max(count, 1)
    return min(runs * (1 + length / LINE_BYTES), LANES)
