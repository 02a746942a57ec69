"""For a GPU's forward pass with short sums, as in a first layer. Storing the result takes most of the time.

A work-item holds its pixels' whole windows in registers, and passes a block of filters over them. Neighbouring
work-items store neighbouring pixels, so no row needs to be aligned.
"""

import math

from torch_ocl.conv.geometry import Geometry, Operands
from torch_ocl.conv.solvers.launches import launch_in_runs
from torch_ocl.gemm import precision
from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, memory_seconds
from torch_ocl.plan import Builder, Divisor, Kernel
from torch_ocl.plan.layout import ceil_div, round_up
from torch_ocl.tuning.solver import Config, Solver

MOST_DEPTH, MOST_FILTERS = 32, 64  # terms in a sum; filters in a block
WINDOW_REGISTERS = 64
_INSTRUCTIONS = 96  # that a multiprocessor does in a cycle


class Shallow(Solver[Geometry]):
    name = "shallow"

    def applies(self, p: Builder, problem: Geometry) -> bool:
        is_plain = problem.dtype.is_floating_point and not precision.must_split(p.settings, problem.dtype)
        has_shape = problem.direction == "forward" and not problem.channels_last and problem.depth <= MOST_DEPTH
        return p.device.is_gpu and is_plain and problem.dtype.itemsize <= 4 and has_shape and _filters(problem) > 4

    def estimate(self, p: Builder, problem: Geometry, config: Config) -> float:
        device, pixels, depth = p.device, _pixels_for_each(p, problem), problem.depth
        for_a_filter = pixels * (depth + 5) + 1.5 * round_up(depth, 4)
        instructions = _block(p, problem) * for_a_filter + pixels * (10 * depth + 40) + 100
        rounds = ceil_div(_work_groups(p, problem), device.multiprocessors)
        cycles = rounds * device.group_size * instructions / _INSTRUCTIONS
        traffic = (math.prod(problem.input) + math.prod(problem.output)) * problem.dtype.itemsize
        return LAUNCH_SECONDS + math.hypot(cycles / device.cycles_per_second, memory_seconds(device, traffic))

    def plan(self, p: Builder, problem: Geometry, config: Config, operands: Operands) -> None:
        constants = {"window": problem.weight[1:], "pixels_for_each": _pixels_for_each(p, problem)}
        block = _block(p, problem)
        launch_in_runs(
            p,
            Kernel("conv/solvers/shallow.cl", most_filters=MOST_FILTERS, **constants),
            _work_groups(p, problem),
            p.device.group_size,
            self.estimate(p, problem, config),
            writes=["output"],
            input=operands.input,
            weight=operands.weight,
            output=operands.output,
            bias=operands.bias,
            pixels=_pixels(problem),
            plane=math.prod(problem.output[2:]),
            filters=_filters(problem),
            block=block,
            blocks=Divisor(ceil_div(_filters(problem), block)),
            groups=Divisor(problem.groups),
            input_sizes=problem.input[2:],
            input_strides=operands.input.strides,
            output_sizes=tuple(map(Divisor, problem.output[2:])),
            stride=problem.stride,
            padding=problem.padding,
            dilation=problem.dilation,
        )


def _filters(problem: Geometry) -> int:
    return problem.weight[0] // problem.groups


def _pixels(problem: Geometry) -> int:
    return problem.output[0] * math.prod(problem.output[2:])


def _pixels_for_each(p: Builder, problem: Geometry) -> int:
    room = min(WINDOW_REGISTERS, p.device.registers // 2) // problem.depth
    return 4 if room >= 4 else max(1, min(room, 2))


def _runs_of_pixels(p: Builder, problem: Geometry) -> int:
    return problem.groups * ceil_div(_pixels(problem), p.device.group_size * _pixels_for_each(p, problem))


def _block(p: Builder, problem: Geometry) -> int:
    """The filters of a work-group: fewer where the pixels alone would not fill the device."""
    filling = ceil_div(4 * p.device.multiprocessors, _runs_of_pixels(p, problem))
    return ceil_div(_filters(problem), max(filling, ceil_div(_filters(problem), MOST_FILTERS)))


def _work_groups(p: Builder, problem: Geometry) -> int:
    return _runs_of_pixels(p, problem) * ceil_div(_filters(problem), _block(p, problem))
