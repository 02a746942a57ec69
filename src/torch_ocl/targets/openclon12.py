"""Microsoft's OpenCLOn12, which offers every adapter that Direct3D 12 has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch_ocl.targets.target import Target

if TYPE_CHECKING:
    import pyopencl as cl

_GPU, _ACCELERATOR = 4, 8


class OpenClOn12(Target):
    name = "openclon12"
    platform = "OpenCLOn12"

    def why_unusable(self, device: cl.Device) -> str | None:
        return "it is an NPU, or another adapter without graphics" if device.type & _ACCELERATOR else None

    def is_repeat(self, device: cl.Device, offered: Sequence[cl.Device]) -> bool:
        """It gives no bus address, and names a card otherwise than some makers do. So each maker's GPUs are counted."""
        gpus = [other for other in offered if other.type & _GPU]
        ours = [gpu for gpu in gpus if self.platform in gpu.platform.name]
        theirs = [gpu for gpu in gpus if self.platform not in gpu.platform.name]
        counts = [sum(gpu.vendor_id == device.vendor_id for gpu in listed) for listed in (ours, theirs)]
        return device in ours and (counts[0] <= counts[1] or any(gpu.name == device.name for gpu in theirs))
