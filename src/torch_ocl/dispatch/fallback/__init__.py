"""Running an op on the CPU, and reporting it. `torch_ocl.fallback` is the public face."""
