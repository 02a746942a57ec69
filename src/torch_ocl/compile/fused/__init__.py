"""Fused kernels: a program of loads, ops, reductions and stores becomes a plan. Nothing here needs Inductor."""
