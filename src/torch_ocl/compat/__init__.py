"""Every lasting patch of PyTorch or another library. table/ lists them."""

import functools
from types import ModuleType

from torch_ocl.compat.table import PATCHES, Patch
from torch_ocl.frontend import patching


def install() -> None:
    """Each patch is applied once its module is imported, whether that was before this call or comes after."""
    for patch in PATCHES:
        patching.after_import(patch.target.partition(":")[0], functools.partial(_apply, patch))


def _apply(patch: Patch, _: ModuleType) -> None:
    if found := patching.find(patch.target):
        owner, name = found
        original = getattr(owner, name)
        replacement = patch.change(original)
        if replacement is None:
            return
        setattr(owner, name, replacement)
        if patch.is_imported_by_name:
            patching.replace_imports(original, replacement)
