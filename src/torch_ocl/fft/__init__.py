"""Discrete Fourier transforms of any length."""

from torch_ocl.fft.transforms import complex_to_complex, complex_to_real, real_to_complex

__all__ = ["complex_to_complex", "complex_to_real", "real_to_complex"]
