"""The ops that compiled graphs call. As ops with planners, they are replayed, profiled and verified like any other."""

from collections.abc import Sequence

import torch

from torch_ocl.compile.fused import planning, reference
from torch_ocl.compile.fused.program import from_text
from torch_ocl.compile.fused.reading import read
from torch_ocl.plan import Builder, Kernel, Philox, Scalar, View, planner

_library = torch.library.Library("ocl", "FRAGMENT")
_library.define("fused(str program, Tensor[] inputs, Tensor(a!)[] outputs, int[] sizes, Scalar[] numbers) -> ()")
_library.impl("fused", reference.run, "CPU")
_library.define("philox_state(Tensor like, int counters) -> Tensor", tags=[torch.Tag.nondeterministic_seeded])
_library.impl("philox_state", lambda like, counters: like.new_empty(2, dtype=torch.int64), "Meta")

fused = torch.ops.ocl.fused.default
philox_state = torch.ops.ocl.philox_state.default


# Outputs may be interleaved parts of one tensor, as those of a `cat` are.
@planner("ocl::fused", host_scalars=True, takes_overlaps=True)
def plan_fused(
    p: Builder,
    program: str,
    inputs: Sequence[View | Scalar],
    outputs: Sequence[View],
    sizes: Sequence[int],
    numbers: Sequence[Scalar],
) -> None:
    if sizes[0]:
        graph, sinks = read(from_text(program), (*inputs, *outputs), sizes, numbers)
        planning.plan(p, graph, sinks, graph.reduced)


@planner("ocl::philox_state")
def plan_philox_state(p: Builder, like: View, counters: int) -> View:
    """The generator's seed and offset, in memory, so that any number of launches can draw the same numbers."""
    out = p.empty((2,), torch.int64)
    p.launch(Kernel("compile/fused/philox_state.cl"), [1], [1], out=out, philox=Philox(counters))
    return out
