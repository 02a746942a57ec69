"""Prints a fused kernel's passes, for the loops of fused_gpu.cl and fused_cpu.cl."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from torch_ocl.compile.fused.dataflow import Fold, Node, needed
from torch_ocl.compile.fused.schedule import Loops, passes, state_bytes
from torch_ocl.compile.fused.values import ALL, Values
from torch_ocl.plan import Capabilities, Kernel
from torch_ocl.plan.dtypes import c_type, compute_dtype


class State(NamedTuple):
    name: str
    fold: int  # its place among the kernel's folds
    is_wide: bool  # a CPU keeps it in vectors


class Pass(NamedTuple):
    """Statements around and inside one loop along a row."""

    states: tuple[State, ...]
    before: str
    body: str
    run: str = ""  # on a CPU, before each run along the innermost dimension
    tail: str = ""  # for each element that no vector holds


def print_kernel(device: Capabilities, sinks: Sequence[Node], loops: Loops) -> tuple[Kernel, dict[str, Any], list[str]]:
    """The kernel, its arguments, and the names of those that it writes."""
    printer = _Printer(device, sinks, loops)
    printed = tuple(map(printer.print_pass, passes(sinks, loops.looped_dims)))
    values, nodes = printer.values, printer.nodes
    per_row = [sink for sink in sinks if not sink.dims & loops.looped_dims]
    values.compute(per_row)
    for sink in per_row:
        values.sink(sink, 0, "")
    exchanged = max((state_bytes(device, node) for node in nodes if node.kind == "reduce"), default=0)
    narrow = {node.dtype for node in nodes if node.dtype and node.dtype != compute_dtype(node.dtype)}
    kernel = Kernel(
        f"compile/fused/fused_{device.kind}.cl",
        passes=printed,
        finish=values.take_lines(),
        functions=tuple((name, function, lanes) for (function, lanes), name in values.functions.items()),
        folds=tuple(printer.folds),
        has_trials=any(node.kind == "draws" for node in nodes),
        CODECS=tuple(sorted(c_type(dtype).name for dtype in narrow)),
        fixed_axes=len(loops.fixed),
        looped_axes=len(loops.looped),
        is_columns=loops.is_columns,
        width=loops.width,
        batch=loops.batch,
        is_peeled=bool(loops.peeling),
        is_resident=device.is_gpu and loops.is_resident,
        state_bytes=exchanged,
    )
    return kernel, values.arguments, values.writes


class _Printer:
    def __init__(self, device: Capabilities, sinks: Sequence[Node], loops: Loops) -> None:
        self.device, self.loops, self.nodes = device, loops, needed(sinks)
        self.values = Values(device, self.nodes, loops)
        self.folds: list[Fold] = []
        self.states: dict[Node, State] = {}

    def print_pass(self, jobs: Sequence[Node]) -> Pass:
        states = tuple(self._new_state(job) for job in jobs if job.kind == "reduce")
        inputs = needed((operand for job in jobs for operand in job.operands), stop=lambda node: node.kind == "field")
        values, loops = self.values, self.loops
        if self.device.is_gpu and loops.is_resident:
            self._fetch(self.nodes)
            values.compute([node for node in inputs if not node.dims & loops.looped_dims])
            return Pass(states, "", self._print_steps(jobs), tail=self._print_tail(jobs))
        values.compute([node for node in inputs if not node.dims & loops.looped_dims])
        before = values.take_lines()
        if self.device.is_gpu:
            with values.scope():
                self._fetch(inputs)
                body = self._print_steps(jobs)
            return Pass(states, before, body, tail=self._print_tail(jobs))
        with values.scope():
            inner = set(loops.looped[-1].dims if loops.looped else ())
            values.compute([node for node in inputs if not node.dims & inner])
            run = values.take_lines()
            with values.scope():
                body = self._print_steps(jobs)
            return Pass(states, before, body, run, self._print_tail(jobs))

    def _print_tail(self, jobs: Sequence[Node]) -> str:
        """On a GPU it is one more step than the batch has."""
        values, loops = self.values, self.loops
        if loops.inner.size % loops.width == 0:
            return ""
        values.width = 1
        with values.scope():
            self._print_step(jobs, loops.batch if self.device.is_gpu else 0, "")
        values.width = loops.width
        return values.take_lines()

    def _new_state(self, reduction: Node) -> State:
        fold, loops = reduction.detail, self.loops
        if fold not in self.folds:
            self.folds.append(fold)
        is_wide = not self.device.is_gpu and loops.width > 1 and fold.compute == torch.float32
        state = self.states[reduction] = State(f"state{len(self.states)}", self.folds.index(fold), is_wide)
        for field in (node for node in self.nodes if node.kind == "field" and node.operands[0] is reduction):
            if is_wide and loops.is_columns:
                self.values.define(field, ALL, f"{state.name}_wide.{field.detail}")
            else:
                for lane in range(loops.width if loops.is_columns else 1):
                    self.values.define(field, lane, f"{state.name}[{lane}].{field.detail}")
        return state

    def _fetch(self, nodes: Sequence[Node]) -> None:
        """Has a whole batch in flight from memory. What every row reads comes from the cache, when it is needed."""
        looped = self.loops.looped_dims
        loads = [node for node in nodes if node.kind == "load" and node.stage == 0 and node.dims & looped]
        streams = [load for load in loads if load.dims - looped or not self.loops.fixed or self.loops.batch == 1]
        for step in range(self.loops.batch):
            for load in streams:
                self.values.fetch(load, step)

    def _print_steps(self, jobs: Sequence[Node]) -> str:
        for step in range(self.loops.batch):
            self._print_step(jobs, step, f"is_live_{step}" if self.device.is_gpu else "")
        return self.values.take_lines()

    def _print_step(self, jobs: Sequence[Node], step: int, guard: str) -> None:
        values = self.values
        values.compute([operand for job in jobs for operand in job.operands], step)
        for job in jobs:
            if job.kind != "reduce":
                values.sink(job, step, guard)
            elif job.operands:
                takes = " ".join(self._takes(job, step))
                values.lines.append(f"if ({guard}) {{ {takes} }}" if guard else takes)

    def _takes(self, reduction: Node, step: int) -> list[str]:
        state, values = self.states[reduction], self.values
        name = state.name if self.device.is_gpu else f"{state.name}_run"
        if state.is_wide and values.width > 1:
            return [f"take{values.width}_{state.fold}(&{name}_wide, {values.name(reduction.operands[0], step, ALL)});"]
        takes = []
        for lane in range(values.width):
            inputs = ", ".join(values.name(operand, step, lane) for operand in reduction.operands)
            takes.append(f"take_{state.fold}(&{name}[{lane if self.loops.is_columns else 0}], {inputs});")
        return takes
