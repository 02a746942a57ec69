"""How the gathering core's loaders share a tile. tests/conv/test_solvers.py runs the core, where the device can."""

import pytest

from torch_ocl.gemm.backends.gathering import DEPTH, LOADERS, Share


def staged_byte(share, row, k):
    """As nvidia.cl lays a tile out."""
    if share.is_staged_along_rows:
        byte, line = row // 64 * 128 * DEPTH + k * 128 + row % 64 * 2, 128
    else:
        byte, line = 2 * (row * DEPTH + k), 2 * DEPTH
    return byte ^ (byte >> 3) & (line - 16)


@pytest.mark.parametrize("rows", [64, 128, 256])
@pytest.mark.parametrize("along_rows", [False, True])
@pytest.mark.parametrize("width", [1, 4, 8])
def test_every_element_is_staged_once_in_its_place(rows, along_rows, width):
    share, staged = Share(rows, along_rows, width, 1), []

    def byte_of(inner, outer):
        return staged_byte(share, inner, outer) if along_rows else staged_byte(share, outer, inner)

    for loader in range(LOADERS):
        inner, outer = loader % share.across * width, loader // share.across * (share.run // width)
        for i, j, shift in share.runs:
            for n in range(share.run):
                byte = byte_of(inner + share.inner[i] + n % width, outer + share.outer[j + n // width])
                assert byte == byte_of(inner, outer) + shift + 2 * n
                staged.append(byte)
    assert sorted(staged) == list(range(0, 2 * rows * DEPTH, 2))
