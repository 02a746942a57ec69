"""The native core, loaded."""

import os
from typing import Any

from torch_ocl.runtime.core_build import load_core

core: Any = load_core()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: core.mark_forked() if drivers_loaded else None)

drivers_loaded = False  # a child that is forked before then may use the device
