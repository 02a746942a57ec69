"""Writes every window out as a column, for one plain matrix product. A 1 x 1 filter needs no columns."""

import math
from dataclasses import replace

from torch_ocl import gemm
from torch_ocl.conv.geometry import Geometry, Operands
from torch_ocl.conv.solvers import direct_cost
from torch_ocl.conv.solvers.explicit import can_multiply, images_at_once, matmul_seconds, runs_of_images
from torch_ocl.conv.solvers.implicit_gemm import with_unaligned_stores
from torch_ocl.gemm import Epilogue
from torch_ocl.gemm.backends.backend import LAUNCH_SECONDS, memory_seconds
from torch_ocl.kernels.copy import reshape
from torch_ocl.plan import Builder, Divisor, Kernel, View
from torch_ocl.plan.layout import Shape
from torch_ocl.tuning.solver import Config, Solver

ADDING_SHARE = 0.8  # of that gradient's time, since it reads no weights


class Im2col(Solver[Geometry]):
    name = "im2col"

    def applies(self, p: Builder, problem: Geometry) -> bool:
        step = _step(p, problem)
        # Runs of images add into the weight's gradient, which 16 bits cannot do without loss.
        is_lossy = problem.direction == "backward_weights" and problem.dtype.itemsize == 2 and step < problem.input[0]
        is_depthwise = problem.groups > 1 and problem.weight[1] == 1
        return step > 0 and not is_lossy and not is_depthwise and can_multiply(p, problem.dtype)

    def estimate(self, p: Builder, problem: Geometry, config: Config) -> float:
        batch, groups, pixels = problem.input[0], problem.groups, math.prod(problem.output[2:])
        filters, depth = problem.weight[0] // groups, math.prod(problem.weight[1:])
        elements = 0 if _is_pointwise(problem) else batch * groups * depth * pixels
        copied, launches = 0, int(elements > 0)
        if problem.direction == "backward_weights":
            product = groups, filters, depth, batch * pixels
            rows: Shape = (filters, depth) if problem.channels_last else (batch * pixels,)
            if not problem.channels_last and batch > 1 and pixels > 1:  # images are copied to lie side by side
                copied, launches = math.prod(problem.output) + (0 if elements else math.prod(problem.input)), 2
        else:
            sides = (filters, depth) if problem.direction == "forward" else (depth, filters)
            matrices, width = (groups, batch * pixels) if _joins_images(problem) else (batch * groups, pixels)
            product = matrices, sides[0], width, sides[1]
            rows = depth, sides[1] if _joins_images(problem) else pixels
        cycles = (elements if p.device.is_gpu else 25 * (elements + copied)) / p.device.multiprocessors
        traffic = 2 * (elements + copied) * problem.dtype.itemsize
        moving = memory_seconds(p.device, traffic) + cycles / p.device.cycles_per_second
        if problem.direction == "backward_data" and elements:
            # Adding the columns up walks the taps as a depthwise gradient does.
            channels = problem.input[1]
            weight, output = (channels, 1, *problem.weight[2:]), (batch, channels, *problem.output[2:])
            depthwise = replace(problem, weight=weight, output=output, groups=channels)
            moving = max(moving, ADDING_SHARE * direct_cost.seconds(p.device, depthwise))
        multiplying = with_unaligned_stores(p.device, problem, matmul_seconds(p, *product, problem.dtype, rows))
        return multiplying + moving + max(launches, 1) * LAUNCH_SECONDS

    def plan(self, p: Builder, problem: Geometry, config: Config, operands: Operands) -> None:
        step, problem = _step(p, problem), problem.with_rank(3)
        groups, bias = problem.groups, operands.bias
        operands = operands.viewed_as(problem)
        operands = operands if can_finish(problem, operands) else replace(operands, finish=Epilogue())
        weight = operands.weight.permute(problem.order).view(
            (groups, problem.weight[0] // groups, math.prod(problem.weight[1:]))
        )
        for is_first, run in runs_of_images(operands, step):
            columns = _columns(p, problem, run.input)
            if problem.direction != "backward_data" and not _is_pointwise(problem):
                _move(p, problem, run.input, columns, None)
            windows, outputs = _matrices(p, problem, columns), _matrices(p, problem, _by_group(run.output, groups))
            if problem.direction == "forward":
                addend = bias and bias.view((groups, bias.numel // groups, 1))
                gemm.matmul(p, outputs, weight, windows, replace(_finish(p, problem, run), addend=addend))
            elif problem.direction == "backward_weights":
                gemm.matmul(p, weight, outputs, windows.transpose(-1, -2), Epilogue(None if is_first else weight))
            elif _is_pointwise(problem):
                addend = bias and bias.view((groups, bias.numel // groups, 1))
                gemm.matmul(p, windows, weight.transpose(-1, -2), outputs, Epilogue(addend))
            else:
                gemm.matmul(p, windows, weight.transpose(-1, -2), outputs)
                _move(p, problem, run.input, columns, bias)


def can_finish(problem: Geometry, operands: Operands) -> bool:
    """Whether all that the statements read can be seen as the output's matrices, with no copy."""
    channels = (tensor.select(1, 0) for _, tensor in operands.finish.inputs)
    rows = channels if problem.channels_last else (channel.select(0, 0) for channel in channels)
    return all(row.try_view((row.numel,)) for row in rows)


def _finish(p: Builder, problem: Geometry, operands: Operands) -> Epilogue[View]:
    return operands.finish.map(lambda tensor: _matrices(p, problem, _by_group(tensor, problem.groups)))


def _is_pointwise(problem: Geometry) -> bool:
    return (
        {*problem.weight[2:], *problem.stride} == {1}
        and not any(problem.padding)
        and problem.input[2:] == problem.output[2:]
    )


def _joins_images(problem: Geometry) -> bool:
    return problem.channels_last or problem.direction == "backward_weights" or max(problem.output[2:]) == 1


def _step(p: Builder, problem: Geometry) -> int:
    if _is_pointwise(problem):
        return problem.input[0]
    elements = problem.groups * math.prod(problem.weight[1:]) * math.prod(problem.output[2:])
    return images_at_once(p, problem.input[0], elements * problem.dtype.itemsize)


def _by_group(activations: View, groups: int) -> View:
    """As sizes (batch, group, channel, three taps, three positions), with one tap."""
    batch, channels, *spatial = activations.sizes
    return activations.view((batch, groups, channels // groups, 1, 1, 1, *spatial))


def _columns(p: Builder, problem: Geometry, input: View) -> View:
    if _is_pointwise(problem):
        return _by_group(input, problem.groups)
    sizes = (input.sizes[0], problem.groups, *problem.weight[1:], *problem.output[2:])
    return p.empty(sizes, problem.dtype, _column_order(problem))


def _column_order(problem: Geometry) -> tuple[int, ...]:
    return (0, 6, 7, 8, 1, 3, 4, 5, 2) if problem.channels_last else (1, 2, 3, 4, 5, 0, 6, 7, 8)


def _matrices(p: Builder, problem: Geometry, columns: View) -> View:
    """A row for each channel and tap, in the weight's order. Images lie side by side where they can, or must."""
    batch, groups, rows, pixels = *columns.sizes[:2], math.prod(columns.sizes[2:6]), math.prod(columns.sizes[6:])
    depth = (3, 4, 5, 2) if problem.channels_last else (2, 3, 4, 5)
    if _joins_images(problem):
        return reshape(p, columns.permute((1, *depth, 0, 6, 7, 8)), (groups, rows, batch * pixels))
    return columns.view((batch, groups, rows, pixels))


def _move(p: Builder, problem: Geometry, input: View, columns: View, bias: View | None) -> None:
    """Fills the columns from the input, or for its gradient adds them up into it."""
    adds = problem.direction == "backward_data"
    written, order = (input, problem.order) if adds else (columns, _column_order(problem))
    p.launch_each(
        Kernel("conv/solvers/im2col.cl", adds=adds, order=order),
        written.numel,
        writes=["input" if adds else "columns"],
        input=input,
        columns=columns,
        bias=bias,
        written_sizes=tuple(map(Divisor, written.sizes)),
        input_sizes=input.sizes,
        input_strides=input.strides,
        column_sizes=columns.sizes,
        column_strides=columns.strides,
        stride=tuple(map(Divisor, problem.stride)),
        padding=problem.padding,
        dilation=problem.dilation,
    )
