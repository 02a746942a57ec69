"""Routes each op to a kernel, a decomposition or the CPU."""

from torch_ocl.dispatch.explanations import explain
from torch_ocl.dispatch.keys import ALWAYS_ON, Key, exclude, include

__all__ = ["ALWAYS_ON", "Key", "exclude", "explain", "include"]
