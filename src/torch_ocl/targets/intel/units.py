"""Intel's XMX. Its header passes b as the left operand, so that each lane has one row of a and of the sums."""

from dataclasses import replace

from torch_ocl.targets.matrix_unit import Digit, Fragment, MatrixUnit

XMX16 = MatrixUnit(
    "targets/intel/matrix_unit.cl",
    lanes=16,
    n=8,
    a=Fragment((Digit("row", 16),), (Digit("column", 16),)),
    b=Fragment((Digit("column", 16),), (Digit("row", 8),)),
    c=Fragment((Digit("row", 16),), (Digit("column", 8),)),
    registers=200,  # of 256
)
# Two sub-groups of 8, each with all of b. One alone would have twice the sums in each lane, too many for attention.
XMX8 = replace(XMX16, b=Fragment((Digit("column", 8, 2), Digit(None, 2)), (Digit("column", 2), Digit("row", 8))))
