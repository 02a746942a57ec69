"""Layers that draw random numbers."""

import torch

from torch_ocl.kernels.copy import fill
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.promotion import empty_preserving
from torch_ocl.ops.pointwise.formula import pointwise
from torch_ocl.ops.random.sampling import sample, trial_threshold
from torch_ocl.plan import Builder, Scalar, View, planner, require

pointwise("native_dropout_backward _masked_scale", "grad, *mask, *scale", "grad * mask * scale")


@planner("native_dropout")
def native_dropout(p: Builder, self: View, chance: Scalar, train: bool | None) -> tuple[View, View]:
    mask = empty_preserving(p, self, torch.bool)
    if train is False:
        return self, fill(p, mask, 1)
    require(self.dtype.is_floating_point and 0 <= chance.value <= 1, "the dtype or the probability is wrong")
    inputs: dict[str, View | float] = {"a": self, "scale": 1 / (1 - chance.value) if chance.value < 1 else 0.0}
    outputs = {"out": empty_preserving(p, self), "mask": mask}
    code = "mask = !trial; out = a * (trial ? 0 : scale);"
    return sample(p, code, "trial", self.dtype, outputs, inputs, threshold=trial_threshold(chance.value)), mask


@planner("rrelu_with_noise")
def rrelu(p: Builder, self: View, noise: View, low: Scalar, high: Scalar, training: bool, generator: None) -> View:
    require(self.dtype.is_floating_point and noise.sizes == self.sizes, "the dtype or the noise's shape is wrong")
    require(low.value <= high.value, "the range is wrong")
    out = p.empty(self.sizes, self.dtype)
    inputs: dict[str, View | Scalar] = {"a": self, "low": low, "high": high}
    if not training:
        map_elements(p, "out = a > 0 ? a : a * (low + high) / 2;", self.dtype, {"out": out}, inputs, vectors=True)
        return out
    code = "noise = a <= 0 ? low + uniform * (high - low) : 1; out = a * noise;"
    is_fine = not 0 < high.value <= 3 * low.value  # in such a range, 24 bits are as fine as the floats
    return sample(p, code, "uniform", self.dtype, {"out": out, "noise": noise}, inputs, is_fine=is_fine)
