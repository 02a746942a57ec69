"""Measuring the device time of ops and kernels."""
