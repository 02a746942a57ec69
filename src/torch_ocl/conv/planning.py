"""Adds a convolution to a plan, with the solver that tuning chooses."""

import logging
from dataclasses import replace

import torch

from torch_ocl import tuning
from torch_ocl.conv.command_line import command_line
from torch_ocl.conv.geometry import ROLES, Geometry, Operands
from torch_ocl.conv.solvers import SOLVERS
from torch_ocl.conv.solvers.im2col import Im2col, can_finish
from torch_ocl.conv.solvers.implicit_gemm import ImplicitGemm
from torch_ocl.plan import Builder
from torch_ocl.runtime.environment import log
from torch_ocl.tuning import choice, controls


def convolve(p: Builder, geometry: Geometry, operands: Operands) -> bool:
    """Returns whether the solver applied `operands.finish`."""
    geometry = geometry.as_solved()
    if log.isEnabledFor(logging.DEBUG) and geometry.dtype.is_floating_point:
        log.debug("replay with: %s", command_line(geometry, geometry.level(p.settings)))
    prebuild_gradients(p, geometry, controls.finds_in_models(p.settings))
    operands = operands.viewed_as(geometry)
    solver = tuning.solve(p, geometry, SOLVERS, operands)
    has_hook = isinstance(solver, ImplicitGemm) or isinstance(solver, Im2col) and can_finish(geometry, operands)
    return has_hook and geometry.direction == "forward"


def prebuild_gradients(p: Builder, geometry: Geometry, will_find: bool) -> None:
    """The backward pass's programs build in other processes while the forward pass waits for its own."""
    if torch.is_grad_enabled() and geometry.dtype.is_floating_point:
        for direction in ROLES:
            if direction != geometry.direction:
                choice.prebuild_choice(p, replace(geometry, direction=direction), SOLVERS, will_find)
