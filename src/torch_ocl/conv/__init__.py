"""Convolution's solvers, and Find, which picks the fastest. docs/tuning.md is the manual."""

from torch_ocl.conv.problem import Problem
from torch_ocl.conv.queries import find, solutions, stored, workspace_size
from torch_ocl.conv.solution import Solution
from torch_ocl.tuning.records import FindDbWarning
from torch_ocl.tuning.task import WorkspaceWarning

__all__ = ["FindDbWarning", "Problem", "Solution", "WorkspaceWarning", "find", "solutions", "stored", "workspace_size"]
