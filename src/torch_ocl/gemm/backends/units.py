"""What the back ends for matrix units share."""

import functools
from typing import Any

import torch

from torch_ocl import targets
from torch_ocl.gemm import precision
from torch_ocl.gemm.backends.self_test import passes_self_test
from torch_ocl.gemm.backends.tiled import Tile, TiledBackend
from torch_ocl.gemm.backends.trial import speedup
from torch_ocl.gemm.loaders.matrix import Layout, Matrix
from torch_ocl.gemm.loaders.split import CHUNK
from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder, Capabilities
from torch_ocl.plan.layout import ceil_div
from torch_ocl.targets.matrix_unit import MatrixUnit
from torch_ocl.tuning import trials

LOCAL_BYTES = 48 << 10
# Units truncate as they add, so a sum drifts by about 1.6e-9 for each term. At these lengths, that is as much as one
# rounding to float16 or to bfloat16.
_LONGEST_FLOAT16_SUM, _LONGEST_SUM = 1 << 17, 1 << 20


class UnitBackend(TiledBackend):
    load_width = CHUNK

    def runs_on(self, device: Capabilities, unit: MatrixUnit) -> bool:
        return True

    def applies(self, p: Builder, dtype: torch.dtype) -> bool:
        device, unit = p.device, targets.matrix_unit(p.device)
        if not (unit and device.is_gpu and self.runs_on(device, unit)):
            return False
        fits = device.work_group >= self.work_items(device) and device.local_memory >= LOCAL_BYTES
        return fits and dtype.is_floating_point and dtype.itemsize <= 4 and self._is_proved(p, dtype)

    def _is_proved(self, p: Builder, dtype: torch.dtype) -> bool:
        if not trials.are_needed(p.device):
            return passes_self_test(self, p.device)
        subject = f"the {self.name} back end on {trial_form(p, dtype)}"
        return trials.passes(p, subject, functools.partial(speedup, self, dtype, precision.planes(p.settings, dtype)))

    def units_along_k(self, device: Capabilities) -> int:
        """That share each sum of a tile."""
        return 1

    def fewest_splits(self, device: Capabilities, extent: Extent) -> int:
        if extent.planes > 1:  # the kernels then move short sums to ordinary additions
            return 1
        longest = _LONGEST_FLOAT16_SUM if extent.dtype == torch.float16 else _LONGEST_SUM
        return max(1, ceil_div(extent.k, longest * self.units_along_k(device)))

    def layout(self, operand: Matrix, name: str, tile_rows: int) -> Layout:
        assert operand.allows_vectors(CHUNK)
        return super().layout(operand, name, tile_rows)

    def constants(self, p: Builder, product: Product, tile: Tile) -> dict[str, Any]:
        passes = precision.passes(product.planes)
        return {"PLANES": product.planes, "PASSES": passes, "UNIT_DTYPE": unit_dtype(product.a.tensor.dtype)}


def unit_of(device: Capabilities) -> MatrixUnit:
    unit = targets.matrix_unit(device)
    assert unit
    return unit


def trial_form(p: Builder, dtype: torch.dtype) -> str:
    """Each dtype and each precision level has a trial of its own."""
    level = f" at the level {precision.level(p.settings)}" if dtype == torch.float32 else ""
    return f"{p.device.matrix_units} for {str(dtype).removeprefix('torch.')}{level}"


def unit_dtype(dtype: torch.dtype) -> str:
    """What the units multiply for operands of this dtype."""
    return "float16" if dtype == torch.float16 else "bfloat16"


def stage_bytes(planes: int, m: int, n: int, k: int) -> int:
    return 2 * planes * (m + n) * k
