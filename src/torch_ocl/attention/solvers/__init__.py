"""One solver for each of attention's back ends."""

from torch_ocl import tuning
from torch_ocl.attention.solvers.matrix import Mma, Wgmma
from torch_ocl.attention.solvers.plain import Tiles, Vectors
from torch_ocl.attention.tunable import Problem

SOLVERS = (Vectors(), Tiles(), Mma(), Wgmma())

tuning.register(Problem, SOLVERS)
