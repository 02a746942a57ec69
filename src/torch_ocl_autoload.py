"""The entry point that `import torch` loads. It lies outside the package, whose import would change the program."""

import os
import sys


def load() -> None:
    """The package reads the variable itself, and refuses a bad value. It may be what is importing torch."""
    is_off = os.environ.get("PYTORCH_OCL_AS_CUDA", "").strip().lower() in ("", "0", "false", "off", "no")
    if not is_off and "torch_ocl" not in sys.modules:
        import torch_ocl  # noqa: F401
