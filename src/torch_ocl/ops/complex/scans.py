"""Cumulative sums and products of complex numbers."""

from functools import partial

import torch

from torch_ocl.kernels.accumulators import COMPLEX_LOG_SUM_EXP, COMPLEX_PRODUCT
from torch_ocl.kernels.complex import as_complex, as_reals
from torch_ocl.kernels.copy import to_dtype
from torch_ocl.kernels.promotion import accumulated_dtype
from torch_ocl.kernels.scan import running_sum, scan_complex
from torch_ocl.plan import Builder, View, complex_planner
from torch_ocl.plan.layout import wrap_dim
from torch_ocl.plan.table import KERNELS


def _accumulate(op: str, p: Builder, self: View, dim: int, *, dtype: torch.dtype | None) -> View:
    self = to_dtype(p, self, dtype or accumulated_dtype(p, self))
    if not self.dtype.is_complex:
        return KERNELS[f"aten::{op}"].function(p, self, dim, dtype=self.dtype)
    dim = wrap_dim(dim, self.ndim)
    if op == "cumprod":
        return scan_complex(p, COMPLEX_PRODUCT, self, dim)
    return as_complex(running_sum(p, as_reals(self), dim)) if self.ndim else self


for _op in ("cumsum", "cumprod"):
    complex_planner(_op)(partial(_accumulate, _op))


@complex_planner("logcumsumexp", "_logcumsumexp")
def logcumsumexp(p: Builder, self: View, dim: int) -> View:
    return scan_complex(p, COMPLEX_LOG_SUM_EXP, self, wrap_dim(dim, self.ndim))
