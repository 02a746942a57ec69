"""Matrix products, at the chosen precision, on the best core that the device has."""

from torch_ocl import tuning
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.problem import Operands, Problem
from torch_ocl.gemm.solvers import SOLVERS
from torch_ocl.plan import Builder, Declined, Scalar, View

__all__ = ["SOLVERS", "Operands", "Problem", "matmul"]

tuning.register(Problem, SOLVERS)


def matmul(
    p: Builder,
    out: View,
    a: View,
    b: View,
    addend: View | None = None,
    alpha: Scalar | None = None,
    beta: Scalar | None = None,
) -> View:
    """out = alpha * a @ b + beta * addend, for any strides. Leading dimensions broadcast to out's, and k is not 0."""
    p.check_dtype(a.dtype)
    if out.numel == 0:
        return out
    batch = out.sizes[:-2]
    a, b = a.expand((*batch, *a.sizes[-2:])), b.expand((*batch, *b.sizes[-2:])).transpose(-1, -2)
    operands = Operands(out, a, b, addend and addend.expand(out.sizes), alpha, beta)
    if Matrix.of(out).along_rows:  # cores store along columns
        addend = operands.addend and operands.addend.transpose(-1, -2)
        operands = Operands(out.transpose(-1, -2), b, a, addend, alpha, beta)
    problem = Problem.of(operands)
    if not any(solver.applies(p, problem) for solver in SOLVERS):
        raise Declined("matmul needs 256 work-items in a group")
    solver, config = tuning.choose(p, problem, SOLVERS)
    solver.plan(p, problem, config, operands)
    return out
