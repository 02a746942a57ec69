"""Adds a convolution to a plan, with the solver that tuning chooses."""

import logging

from torch_ocl import tuning
from torch_ocl.conv.command_line import command_line
from torch_ocl.conv.geometry import Geometry, Operands
from torch_ocl.conv.solvers import SOLVERS
from torch_ocl.plan import Builder
from torch_ocl.runtime.environment import log


def convolve(p: Builder, geometry: Geometry, operands: Operands) -> None:
    geometry = geometry.as_solved()
    if log.isEnabledFor(logging.DEBUG) and geometry.dtype.is_floating_point:
        log.debug("replay with: %s", command_line(geometry, geometry.level(p.settings)))
    tuning.solve(p, geometry, SOLVERS, operands.viewed_as(geometry))
