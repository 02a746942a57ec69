"""One module for each way to compute a convolution. Solvers see two or three spatial dimensions."""

from torch_ocl import tuning
from torch_ocl.conv.geometry import Geometry
from torch_ocl.conv.solvers.direct import Direct
from torch_ocl.conv.solvers.implicit_gemm import ImplicitGemm
from torch_ocl.conv.solvers.split_gemm import SplitGemm
from torch_ocl.tuning.solver import Solver

SOLVERS: list[Solver[Geometry]] = [
    Direct(),
    ImplicitGemm(),
    SplitGemm(),
]
tuning.register(Geometry, SOLVERS)
