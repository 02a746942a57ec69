"""Chooses among solvers, for any problem that has several. docs/tuning.md describes how."""

from torch_ocl.tuning.choice import choose, solve
from torch_ocl.tuning.problem import register

__all__ = ["choose", "register", "solve"]
