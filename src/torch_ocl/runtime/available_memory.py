"""How much of a device's memory an application may budget, given what other programs hold."""

from torch_ocl import targets
from torch_ocl.runtime import devices, pci
from torch_ocl.targets import system_memory

_ROOM = 512 << 20  # for the windows that a desktop will open, but at most an eighth of the memory


def available_memory(index: int, unreserved: int) -> int:
    """`unreserved` is what this process's allocator has not taken, and all that OpenCL itself can tell."""
    device = devices.device(index)
    target, address = targets.of(device.hardware), pci.address(device.handle)
    free = target.free_memory(device.handle, address)
    needs_room = system_memory.is_shared(device.handle) or target.drives_display(address)
    room = min(_ROOM, device.hardware.memory // 8) if needs_room else 0
    return max(0, min(unreserved, (unreserved if free is None else free) - room))
