"""The patches of other applications."""

from torch_ocl.compat.table.patch import Patch

ROWS: tuple[Patch, ...] = ()
