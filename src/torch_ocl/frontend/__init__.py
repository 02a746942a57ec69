"""What users call: `torch.ocl`, `torch.backends.ocl`, and the device's place in PyTorch's other tools."""
