"""One module for each way to compute a convolution. Solvers see two or three spatial dimensions."""

from torch_ocl import tuning
from torch_ocl.conv.geometry import Geometry
from torch_ocl.conv.solvers.depthwise import Depthwise
from torch_ocl.conv.solvers.direct import Direct
from torch_ocl.conv.solvers.gather_gemm import GatherGemm
from torch_ocl.conv.solvers.im2col import Im2col
from torch_ocl.conv.solvers.implicit_gemm import ImplicitGemm
from torch_ocl.conv.solvers.long_sums import LongSums
from torch_ocl.conv.solvers.narrow import Narrow
from torch_ocl.conv.solvers.shallow import Shallow
from torch_ocl.conv.solvers.split_gemm import SplitGemm
from torch_ocl.conv.solvers.winograd import Winograd
from torch_ocl.tuning.solver import Solver

SOLVERS: list[Solver[Geometry]] = [
    Direct(),
    ImplicitGemm(),
    SplitGemm(),
    GatherGemm(),
    LongSums(),
    Depthwise(),
    Narrow(),
    Shallow(),
    Im2col(),
    Winograd(),
]
tuning.register(Geometry, SOLVERS)
