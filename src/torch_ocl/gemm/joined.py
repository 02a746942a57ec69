"""Products of a few rows that share their first operand, in one launch of the thin back end."""

from collections.abc import Sequence
from dataclasses import replace

from torch_ocl import tuning
from torch_ocl.gemm.backends import THIN
from torch_ocl.gemm.problem import Operands, Problem
from torch_ocl.gemm.solvers import SOLVERS, plain_product
from torch_ocl.kernels.batch import batched
from torch_ocl.plan import Builder, View

_THIN_SOLVER = next(solver for solver in SOLVERS if solver.backend is THIN)


def is_thin(p: Builder, operands: Operands) -> bool:
    return _THIN_SOLVER.applies(p, Problem.of(operands))


def side_by_side(p: Builder, products: Sequence[Operands]) -> bool:
    """Plans nothing, and returns False, where they are better apart."""
    if not _gains(p, products):
        return False
    with batched(p):
        for operands in products:
            THIN.multiply(p, plain_product(operands), {})
    return True


def with_twin(p: Builder, operands: Operands, twin: View) -> bool:
    """Likewise. Statements read `a @ twin.T` as `twin`, and it is never stored."""
    b = operands.b
    is_alike = (twin.sizes, twin.dtype, twin.alignment) == (b.sizes, b.dtype, b.alignment) and twin.has_strides(
        b.strides
    )
    if not (is_alike and p.device.is_gpu and operands.a.sizes[-2] <= b.sizes[-2] and _gains(p, [operands] * 2)):
        return False
    THIN.multiply_on_gpu(p, plain_product(operands), twin)
    return True


def _gains(p: Builder, products: Sequence[Operands]) -> bool:
    problems = [Problem.of(operands) for operands in products]
    whole = replace(problems[0], n=sum(problem.n for problem in problems))
    if not (whole.k and all(operands.out.numel for operands in products) and _THIN_SOLVER.applies(p, whole)):
        return False
    choices = [(*tuning.choose(p, problem, SOLVERS), problem) for problem in problems]
    apart = sum(solver.estimate(p, problem, config) for solver, config, problem in choices)
    return all(choice[0] is _THIN_SOLVER for choice in choices) or _THIN_SOLVER.estimate(p, whole, {}) < apart
