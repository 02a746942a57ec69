"""Quantised weights that stay packed on the device."""

from torch_ocl.quant.weights import PackedWeight, embedding, expert_linear, linear

__all__ = ["PackedWeight", "embedding", "expert_linear", "linear"]
