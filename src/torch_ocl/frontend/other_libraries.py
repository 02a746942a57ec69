"""Defaults that other libraries need before they accept the device."""

import os


def prepare() -> None:
    # Otherwise transformers looks for downloadable kernels as it loads a model, and raises on a device that has none.
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
