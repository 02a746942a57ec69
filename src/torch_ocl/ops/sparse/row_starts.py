"""Where each row of a sparse matrix starts."""

import torch

from torch_ocl.kernels.copy import zeros
from torch_ocl.plan import Builder, Kernel, View, planner, require

_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


@planner("_convert_indices_from_coo_to_csr")
def row_starts(p: Builder, rows: View, size: int, *, out_int32: bool) -> View:
    require(rows.ndim <= 1 and rows.dtype in _INTEGERS, "expected a vector of integers")
    dtype = torch.int32 if out_int32 else torch.int64
    if rows.numel == 0:  # an empty tensor may have no memory to give a kernel
        return zeros(p, [size + 1], dtype)
    rows, starts = rows.view([rows.numel]), p.empty([size + 1], dtype)
    kernel = Kernel("ops/sparse/row_starts.cl")
    p.launch_each(
        kernel, starts.numel, writes=["starts"], starts=starts, rows=rows, stride=rows.strides[0], entries=rows.numel
    )
    return starts
