"""Stable sorts and order statistics of a matrix's rows. NaN is the largest value, and the two zeros are equal."""

from torch_ocl.kernels.sort.methods import ranked, sort_rows, sorted_values

__all__ = ["ranked", "sort_rows", "sorted_values"]
