"""Says which driver a machine lacks. docs/install.md has the same advice at more length."""

import os
import sys
from collections.abc import Collection

from torch_ocl.targets.makers import AMD, INTEL, NAMES, NVIDIA, PCI_DEVICES, RENDER_NODES

_ON_LINUX = {
    AMD: "install Mesa's OpenCL (`apt install mesa-opencl-icd`) and set RUSTICL_ENABLE=radeonsi, "
    "or ROCm's OpenCL runtime if ROCm supports the card",
    INTEL: "install Intel's compute runtime (`apt install intel-opencl-icd`)",
    NVIDIA: "install NVIDIA's own driver, which includes OpenCL; start a container with `--gpus all`",
}


def advice(drivers: Collection[str], gpu_makers: Collection[int], has_device: bool) -> list[str]:
    """Takes the names of the installed drivers, and the PCI vendor ids of the GPUs that they offer."""
    if sys.platform != "linux":
        if gpu_makers:
            return []
        if sys.platform == "darwin":
            return ["macOS includes OpenCL, but offers no GPU to this process. A virtual machine has none."]
        return ["Install the current graphics driver from AMD, Intel or NVIDIA. It includes OpenCL."]

    missing = sorted(_installed_gpu_makers() - set(gpu_makers))
    lines = [f"An {NAMES[maker]} GPU is present, but no driver offers it: {_ON_LINUX[maker]}." for maker in missing]
    if not gpu_makers and not missing:
        lines.append("No GPU was found. If there is one, it needs an OpenCL driver:")
        lines += [f"  {NAMES[maker]}: {remedy}." for maker, remedy in _ON_LINUX.items()]
        lines.append("  Mali: install the board's libmali, or Mesa's OpenCL with RUSTICL_ENABLE=panfrost.")
    if lines and "rusticl" in drivers and not os.environ.get("RUSTICL_ENABLE"):
        lines.append("Mesa's rusticl is installed, but hides GPUs until RUSTICL_ENABLE names their driver.")
    if lines and (closed := [n for n in RENDER_NODES.glob("renderD*") if not os.access(n, os.R_OK | os.W_OK)]):
        lines.append(f"You may not open {closed[0]}: run `sudo usermod -aG render,video $USER`, then log in again.")
    if not has_device:
        lines.append("To run on the CPU meanwhile, install PoCL (`apt install pocl-opencl-icd`).")
    return lines


def _installed_gpu_makers() -> set[int]:
    displays = (path.parent for path in PCI_DEVICES.glob("*/class") if path.read_text().startswith("0x03"))
    return {int((display / "vendor").read_text(), 16) for display in displays} & NAMES.keys()
