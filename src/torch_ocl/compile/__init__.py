"""`torch.compile` for ocl. Inductor decides what is fused, and `fused/` makes the kernels."""
