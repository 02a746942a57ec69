"""The entry point that bitsandbytes loads. It lies outside the package, whose import would change the program."""

import sys


def register() -> None:
    """If `import torch_ocl` comes later, it does the same."""
    if "torch_ocl" in sys.modules:
        from torch_ocl.compat import bitsandbytes

        bitsandbytes.register(sys.modules["bitsandbytes"].supported_torch_devices)
