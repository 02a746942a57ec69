"""Ways for a frame's planes to reach device memory."""

from typing import Any, Protocol

import pyopencl as cl
import torch

from torch_ocl.runtime.native import core
from torch_ocl.video.colour.convert import plane_offsets
from torch_ocl.video.surface import Layout, Surface


class Planes(Protocol):
    layout: Layout

    def to_device(self) -> torch.Tensor:
        """Queue the planes' way into a uint8 tensor, at `plane_offsets`. Keep this object until that has run."""


def opencl_target(tensor: torch.Tensor) -> tuple[cl.CommandQueue, Any, int]:
    """The current stream's queue, and the tensor's buffer and offset in bytes."""
    buffer, offset = core.buffer_of(tensor)
    return cl.CommandQueue.from_int_ptr(core.queue_handle(tensor.device.index)), cl.Buffer.from_int_ptr(buffer), offset


class PinnedPlanes:
    """For a GPU: the decoding thread copies the planes to memory that the driver can send without waiting."""

    def __init__(self, surface: Surface, device: torch.device) -> None:
        self.layout = surface.layout
        self._device = device
        *starts, size = plane_offsets(self.layout)
        with torch.accelerator.device_index(device.index):
            self._bytes = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        staging = self._bytes.numpy()
        for start, plane in zip(starts, surface.planes, strict=True):
            staging[start : start + len(plane)] = plane

    def to_device(self) -> torch.Tensor:
        return self._bytes.to(self._device, non_blocking=True)


class DirectPlanes:
    """For a CPU, whose driver reads the frame's own memory as fast as any, which saves a copy."""

    def __init__(self, surface: Surface, device: torch.device) -> None:
        self.layout = surface.layout
        self._device = device
        self._planes = surface.planes
        self._writes: list[cl.Event] = []  # Dropping one waits for it.

    def to_device(self) -> torch.Tensor:
        *starts, size = plane_offsets(self.layout)
        samples = torch.empty(size, dtype=torch.uint8, device=self._device)
        queue, buffer, offset = opencl_target(samples)
        for start, plane in zip(starts, self._planes, strict=True):
            self._writes.append(cl.enqueue_copy(queue, buffer, plane, dst_offset=offset + start, is_blocking=False))
        return samples
