"""AMD's matrix units. Their headers pass b as the left operand, so that each lane's sums lie in one row."""

from torch_ocl.targets.matrix_unit import Digit, Fragment, MatrixUnit

_HEADER = "targets/amd/matrix_unit.cl"
_REGISTERS = 172  # of 256
_ROWS, _COPIES, _WHOLE_K = Digit("row", 16), Digit(None, 2), (Digit("column", 16),)


def _uniform(lanes: int) -> MatrixUnit:
    """Any order of k will do if both operands share it, so a lane takes neighbours."""
    run = 16 * 16 // lanes
    fragment = Fragment((_ROWS, Digit("column", lanes // 16, run)), (Digit("column", run),))
    return MatrixUnit(_HEADER, lanes, 16, fragment, fragment, fragment, _REGISTERS)


# Each half of the wave gets every other column of the result. The rows of b are dealt so that those make runs of four.
WMMA_GFX11 = MatrixUnit(
    _HEADER,
    lanes=32,
    n=16,
    a=Fragment((_ROWS, _COPIES), _WHOLE_K),
    b=Fragment((Digit("row", 2, 4), Digit("row", 4), Digit("row", 2, 8), _COPIES), _WHOLE_K),
    c=Fragment((_ROWS, Digit("column", 2, 4)), (Digit("column", 4), Digit("column", 2, 8))),
    registers=_REGISTERS,
)
WMMA_GFX12 = _uniform(32)
MFMA = _uniform(64)
