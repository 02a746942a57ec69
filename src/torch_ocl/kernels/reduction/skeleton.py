"""Plans a reduction: one launch, or two where work-groups share a result, and a third for its sweep."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from torch_ocl import targets
from torch_ocl.kernels.reduction.reducers import Reducer, sums
from torch_ocl.kernels.reduction.space import (
    CPU_BLOCK,
    CPU_BLOCKS,
    CPU_STRIP,
    CPU_WIDTH,
    GPU_TINY_BATCHES,
    Axes,
    Schedule,
    Space,
    Vectors,
    cpu_schedule,
    cpu_vectors,
    gpu_schedule,
    gpu_vectors,
)
from torch_ocl.plan import Builder, Divisor, Kernel, Number, Scalar, View
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.plan.layout import Shape, broadcast_sizes

Operand = View | Scalar | float


@dataclass(frozen=True)
class Sweep:
    """A second pass over the elements, as a normalisation makes."""

    code: str  # assigns `outputs` from both sets of inputs, the parameters and the shared values
    outputs: Mapping[str, View]
    shared: Mapping[str, str] = field(default_factory=dict)  # expressions of `a`, parameters and earlier ones
    inputs: Mapping[str, Operand] = field(default_factory=dict)


@dataclass(frozen=True)
class Access:
    """How the templates reach one tensor."""

    name: str
    role: str  # for each element: input, sweep_input or output; for each result: parameter, result or updated
    itemsize: int
    is_broadcast: bool = False  # one element serves a whole vector
    is_cached: bool = False  # every result reads the same elements


@dataclass(frozen=True)
class _Stage:
    """What one launch does. Without a reducer it only sweeps."""

    reducer: Reducer | None
    compute: torch.dtype
    dims: Collection[int]
    inputs: Mapping[str, Operand]
    results: Mapping[str, View | None]
    report: str
    parameters: Mapping[str, Operand]
    updated: Collection[str]
    shared: Mapping[str, str]
    sweep: Sweep | None
    arguments: Mapping[str, Any]
    reads_partials: bool = False

    @property
    def streams(self) -> dict[str, View]:
        """The tensors that hold a value for each element."""
        return _tensors({**self.inputs, **({**self.sweep.inputs, **self.sweep.outputs} if self.sweep else {})})

    @property
    def sizes(self) -> Shape:
        return broadcast_sizes(*(tensor.sizes for tensor in self.streams.values()))

    def role(self, name: str) -> str:
        roles = {"input": self.inputs, "parameter": self.parameters, "updated": self.updated, "result": self.results}
        if self.sweep:
            roles |= {"sweep_input": self.sweep.inputs, "output": self.sweep.outputs}
        return next(role for role, names in roles.items() if name in names)


def reduce_elements(
    p: Builder,
    reducer: Reducer | None,
    compute: torch.dtype,
    dims: Collection[int],
    inputs: Mapping[str, Operand],
    results: Mapping[str, View | None],
    report: str = "",
    *,
    parameters: Mapping[str, Operand] | None = None,
    updated: Collection[str] = (),
    sweep: Sweep | None = None,
    **arguments: Any,
) -> None:
    """Folds `inputs` along `dims` into a state `a`. Then `report`, such as "out = a.sum / n;", assigns `results`.

    Inputs broadcast together, and the first one's layout sets the order of work. Results and `parameters` have one
    value for each state: size 1 along `dims`. A result that is None is dropped, and those named in `updated` start
    with their present values. Statements see inputs and parameters as type T, `compute`'s value type, and the
    number of reduced elements as `n`. `arguments` reach the kernels as they are. The order of sums is fixed.
    """
    p.check_dtype(compute)
    compute, shared = compute_dtype(compute), sweep.shared if sweep else {}
    stage = _Stage(reducer, compute, dims, inputs, results, report, parameters or {}, updated, shared, sweep, arguments)
    length = math.prod(stage.sizes[dim] for dim in dims)
    _plan(p, replace(stage, arguments={**arguments, "n": Number(length, compute)}))


def sum_into(p: Builder, out: View, x: View, dims: Collection[int]) -> View:
    """Sums `x` along `dims` into `out`, which has those dimensions with size 1 or not at all."""
    dims = sorted(dim % x.ndim for dim in dims)
    compute = torch.promote_types(x.dtype, out.dtype)
    compute = compute if compute.is_floating_point else torch.int64
    reduce_elements(p, sums(sum="x"), compute, dims, {"x": x}, {"out": with_reduced_dims(out, x, dims)}, "out = a.sum;")
    return out


def with_reduced_dims(result: View, source: View, dims: Collection[int]) -> View:
    """A view of `result` with size 1 along `source`'s `dims`."""
    if result.ndim < source.ndim:
        for dim in sorted(dims):
            result = result.unsqueeze(dim)
    return result


def _plan(p: Builder, stage: _Stage) -> None:
    kept_sizes = [1 if dim in stage.dims else size for dim, size in enumerate(stage.sizes)]
    if 0 in kept_sizes:
        return
    space = _space(p, stage)
    vectors = _vectors(p, stage, space)
    if p.device.is_gpu:
        schedule = gpu_schedule(p.device, space, vectors, sweeps=bool(stage.sweep and stage.reducer))
    else:
        schedule = cpu_schedule(p.device, space, sweeps=bool(stage.sweep))
    if schedule.splits == 1 or not stage.reducer:
        _launch(p, stage, vectors, schedule)
        return

    # Each split reports its state. The partial states lie side by side, along a new last dimension.
    # Very many of them are split in turn, under a new name.
    fields = stage.reducer.fields
    prefix = f"{next(iter(stage.inputs))}_" if stage.reads_partials else "partial_"
    order = next(iter(stage.streams.values())).expand(stage.sizes).order
    partials = {
        prefix + field.name: p.empty((*kept_sizes, schedule.splits), field.dtype or stage.compute, (*order, len(order)))
        for field in fields
    }
    firsts = {name: tensor.select(-1, 0) for name, tensor in partials.items()}
    report = " ".join(f"{prefix}{field.name} = a.{field.name};" for field in fields)
    _launch(p, replace(stage, results=firsts, report=report, updated=(), shared={}, sweep=None), vectors, schedule)

    shared = {name: p.empty(kept_sizes, stage.compute, order) for name in stage.shared if stage.sweep}
    results = {**stage.results, **{f"shared_{name}": tensor for name, tensor in shared.items()}}
    merging = replace(
        stage,
        reducer=stage.reducer.of_states(partials),
        dims=[len(kept_sizes)],
        inputs=partials,
        results={name: tensor and tensor.expand(kept_sizes).unsqueeze(-1) for name, tensor in results.items()},
        report=stage.report + "".join(f" shared_{name} = {name};" for name in shared),
        parameters={
            name: value.expand(kept_sizes).unsqueeze(-1) if isinstance(value, View) else value
            for name, value in stage.parameters.items()
        },
        sweep=None,
        reads_partials=True,
    )
    _plan(p, merging)
    if stage.sweep:
        parameters = {**stage.parameters, **shared}
        _plan(p, replace(stage, reducer=None, results={}, report="", parameters=parameters, updated=(), shared={}))


def _space(p: Builder, stage: _Stage) -> Space:
    sizes = stage.sizes
    named = {**stage.streams, **_tensors(stage.parameters), **_tensors(stage.results)}
    tensors = {name: tensor.expand(sizes) for name, tensor in named.items()}
    first = next(iter(tensors.values()))
    order = sorted(first.order, key=lambda dim: first.strides[dim] != 0)
    reduced = sorted(stage.dims) if stage.reducer and stage.reducer.is_positional else order
    moving = [dim for dim in order if sizes[dim] > 1]
    kept_axes = Axes.of(tensors, [dim for dim in order if dim not in stage.dims], keeps_one=False)
    reduced_axes = Axes.of(tensors, [dim for dim in reduced if dim in stage.dims], keeps_one=p.device.is_gpu)
    # Starting a row costs a CPU more than a few elements do, so it takes many short rows side by side.
    has_short_rows = not p.device.is_gpu and reduced_axes.count < CPU_WIDTH and kept_axes.sizes[-1] >= CPU_STRIP
    is_columns = has_short_rows or bool(moving) and moving[-1] not in stage.dims
    return Space(kept_axes, reduced_axes, is_columns and 0 not in sizes)


def _vectors(p: Builder, stage: _Stage, space: Space) -> Vectors:
    streams = stage.streams
    if stage.reads_partials:
        return Vectors(batch=4)
    if not p.device.is_gpu:
        dtypes = {stage.compute, *(compute_dtype(tensor.dtype) for tensor in streams.values())}
        allowed = dtypes == {torch.float32} and (not stage.reducer or stage.reducer.vectors)
        return cpu_vectors(space, streams) if allowed else Vectors()
    # 16 bytes of the widest tensor that comes from memory, and at most 32 of one that stays in the cache.
    widest = min(
        (32 if _is_cached(stage, space, name) else 16) // tensor.dtype.itemsize for name, tensor in streams.items()
    )
    if space.is_columns and stage.reducer:
        fields = stage.reducer.fields
        field_count = len(fields) + targets.of(p.device).unused_fields
        state_bytes = field_count * max((field.dtype or stage.compute).itemsize for field in fields)
        widest = min(widest, min(p.device.local_memory, 32 << 10) // (state_bytes * p.device.group_size))
    vectors = gpu_vectors(space, streams, widest)
    loaded = [name for name in streams if stage.role(name) != "output" and not _is_cached(stage, space, name)]
    step_bytes = vectors.width * sum(streams[name].dtype.itemsize for name in loaded if space.inner.strides[name][-1])
    vectors = replace(vectors, batch=2 if step_bytes > 16 else 4 if step_bytes > 4 else 8)
    return replace(vectors, has_tiny_rows=_has_tiny_rows(p, stage, space, vectors))


def _has_tiny_rows(p: Builder, stage: _Stage, space: Space, vectors: Vectors) -> bool:
    """Rows that lie end to end and fit no vector. There must be enough of them to give every work-item one."""
    length, rows, group = space.reduced.count, space.kept.count, p.device.group_size
    if space.is_columns or vectors.width > 1 or not stage.reducer or rows < p.device.multiprocessors * group:
        return False
    outputs = stage.sweep.outputs if stage.sweep else {}
    is_packed = all(
        space.reduced.strides[name] == (1,) and space.kept.steps_evenly(name, length)
        for name in (next(iter(stage.streams)), *outputs)
    )
    staged_bytes = group * vectors.batch * sum(tensor.dtype.itemsize for tensor in outputs.values())
    return is_packed and 1 < length <= GPU_TINY_BATCHES * vectors.batch and staged_bytes <= p.device.local_memory // 4


def _is_cached(stage: _Stage, space: Space, name: str) -> bool:
    is_secondary = stage.role(name) in ("input", "sweep_input") and name != next(iter(stage.streams))
    return is_secondary and not (stage.reads_partials or space.is_columns or any(space.kept.strides[name]))


def _launch(p: Builder, stage: _Stage, vectors: Vectors, schedule: Schedule) -> None:
    space, streams, sweep = _space(p, stage), stage.streams, stage.sweep
    arguments, accesses = dict(stage.arguments), []
    operands = {**stage.inputs, **({**sweep.inputs, **sweep.outputs} if sweep else {})}
    for name, value in {**operands, **stage.parameters, **stage.results}.items():
        if isinstance(value, View):
            arguments |= {f"{name}_data": value, f"{name}_kept": space.kept.strides[name]}
            if name in streams:
                arguments[f"{name}_reduced"] = space.reduced.strides[name]
            is_broadcast = name in streams and vectors.width > 1 and space.inner.strides[name][-1] == 0
            is_cached = _is_cached(stage, space, name)
            accesses.append(Access(name, stage.role(name), value.dtype.itemsize, is_broadcast, is_cached))
        elif value is not None:
            arguments[name] = Number(value, stage.compute)
    kernel = Kernel(
        f"kernels/reduction/reduce_{p.device.kind}.cl",
        reducer=stage.reducer,
        compute=stage.compute,
        accesses=tuple(accesses),
        dropped=tuple(name for name, tensor in stage.results.items() if tensor is None),
        report_code=stage.report,
        shared=tuple(stage.shared.items()),
        sweep_code=sweep.code if sweep else "",
        reads_partials=stage.reads_partials,
        is_columns=space.is_columns,
        vectors=vectors if sweep else replace(vectors, has_tiny_rows=False),  # the same program
        strip=schedule.tile if space.is_columns else 1,
        block_steps=CPU_BLOCK,
        has_many_blocks=not p.device.is_gpu and schedule.chunk > CPU_BLOCKS * CPU_BLOCK * vectors.width,
    )
    p.launch(
        kernel,
        [schedule.tiles * schedule.splits],
        [schedule.local],
        writes=[f"{access.name}_data" for access in accesses if access.role in ("updated", "result", "output")],
        kept_sizes=_divisors(space.kept.sizes),
        reduced_sizes=_divisors(space.reduced.sizes),
        result_count=space.kept.count,
        row_length=space.reduced.count,
        tiles=Divisor(schedule.tiles),
        tile_size=schedule.tile,
        chunk=schedule.chunk,
        lane_bits=schedule.lanes.bit_length() - 1,
        **arguments,
    )


def _divisors(sizes: Sequence[int]) -> tuple[Divisor, ...]:
    return tuple(map(Divisor, sizes))


def _tensors(operands: Mapping[str, Any]) -> dict[str, View]:
    return {name: value for name, value in operands.items() if isinstance(value, View)}
