"""Running an op on the CPU, and reporting it. `torch_ocl.fallback` exports what users need."""
