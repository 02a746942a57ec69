"""Ops of torchvision, which may be imported before or after this package, or never."""
