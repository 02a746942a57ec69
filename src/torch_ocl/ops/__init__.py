"""Planners and decompositions, by family. Importing a module registers its ops."""

import functools
import importlib
import pkgutil


@functools.cache
def load() -> None:
    """Fills the op table. It waits for the first op, which keeps `import torch_ocl` quick."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
