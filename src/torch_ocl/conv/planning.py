"""Adds a convolution to a plan, with the solver that tuning chooses."""

from torch_ocl import tuning
from torch_ocl.conv.geometry import Geometry, Operands
from torch_ocl.conv.solvers import SOLVERS
from torch_ocl.plan import Builder


def convolve(p: Builder, geometry: Geometry, operands: Operands) -> None:
    geometry = geometry.with_rank(max(geometry.rank, 2))  # 1-D shares the programs of 2-D
    solver, config = tuning.choose(p, geometry, SOLVERS)
    solver.plan(p, geometry, config, operands.viewed_as(geometry))
