"""Adds a convolution to a plan, with the solver that tuning chooses."""

from torch_ocl import tuning
from torch_ocl.conv.geometry import Geometry, Operands
from torch_ocl.conv.solvers import SOLVERS
from torch_ocl.plan import Builder


def convolve(p: Builder, geometry: Geometry, operands: Operands) -> None:
    geometry = geometry.as_solved()
    tuning.solve(p, geometry, SOLVERS, operands.viewed_as(geometry))
