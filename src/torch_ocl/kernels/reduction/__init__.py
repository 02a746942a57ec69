"""The reduction skeleton: folds some dimensions away, and may then map the same elements with what it found."""

from torch_ocl.kernels.reduction.reducers import Field, Reducer
from torch_ocl.kernels.reduction.skeleton import Operand, Sweep, reduce_elements, sum_into, with_reduced_dims

__all__ = ["Field", "Operand", "Reducer", "Sweep", "reduce_elements", "sum_into", "with_reduced_dims"]
