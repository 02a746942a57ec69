"""Weight gradients in 16 bits that keep matrix units busy with no workspace, where other solvers need partial sums."""

from torch_ocl.conv.geometry import Geometry
from torch_ocl.conv.solvers.implicit_gemm import ImplicitGemm
from torch_ocl.gemm import backends
from torch_ocl.gemm.backends.backend import Backend
from torch_ocl.plan import Builder
from torch_ocl.tuning.solver import Config


class LongSums(ImplicitGemm):
    name = "long_sums"

    def backend(self, p: Builder, problem: Geometry) -> Backend | None:
        applies = problem.direction == "backward_weights" and backends.LONG_SUMS.applies(p, problem.dtype)
        return backends.LONG_SUMS if applies else None

    def estimate(self, p: Builder, problem: Geometry, config: Config) -> float:
        loads_singly = problem.channels_last or problem.output[-1] % 2
        return super().estimate(p, problem, config) * (2.5 if loads_singly else 1)
