"""Matrix products, at the chosen precision, on the best back end that the device has."""

from torch_ocl import tuning
from torch_ocl.gemm.backends import tiny
from torch_ocl.gemm.complex import complex_matmul
from torch_ocl.gemm.epilogue import Epilogue
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.problem import Operands, Problem
from torch_ocl.gemm.solvers import SOLVERS, plain_product
from torch_ocl.plan import Builder, Declined, View

__all__ = ["SOLVERS", "Epilogue", "Operands", "Problem", "matmul"]

tuning.register(Problem, SOLVERS)


def matmul(p: Builder, out: View, a: View, b: View, epilogue: Epilogue[View] | None = None) -> View:
    """out = epilogue(a @ b), for any strides. Operands broadcast to out's sizes, and k is not 0."""
    if a.dtype.is_complex:
        return complex_matmul(p, matmul, out, a, b, epilogue or Epilogue())
    p.check_dtype(a.dtype)
    if out.numel == 0:
        return out
    batch = out.sizes[:-2]
    a, b = a.expand((*batch, *a.sizes[-2:])), b.expand((*batch, *b.sizes[-2:])).transpose(-1, -2)
    epilogue = (epilogue or Epilogue()).map(lambda tensor: tensor.expand(out.sizes))
    operands = Operands(out, a, b, epilogue)
    if Matrix.of(out).along_rows:  # back ends store along columns
        operands = Operands(out.transpose(-1, -2), b, a, epilogue.map(lambda tensor: tensor.transpose(-1, -2)))
    problem = Problem.of(operands)
    if tiny.applies(p, problem):
        tiny.multiply(p, plain_product(operands))
        return out
    if not any(solver.applies(p, problem) for solver in reversed(SOLVERS)):  # the last are quickest to ask
        raise Declined("matmul needs 64 work-items in a group")
    tuning.solve(p, problem, SOLVERS, operands, must_build=bool(epilogue.statements))
    return out
