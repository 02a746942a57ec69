"""Software decode into `ocl` tensors: the planes go up as they are, and one kernel does the rest."""

from collections import deque
from typing import Any

import av
import torch

from torch_ocl.plan import Builder, Plan
from torch_ocl.plan.specs import Slots
from torch_ocl.runtime import devices
from torch_ocl.runtime.fitting import fit
from torch_ocl.video.backends.uploads import DirectPlanes, PinnedPlanes, Planes
from torch_ocl.video.colour.convert import convert_frame, describe_conversion
from torch_ocl.video.interface import DeviceInterface
from torch_ocl.video.options import OutputOptions
from torch_ocl.video.surface import Layout, surface_of

_MAX_FRAMES_IN_FLIGHT = 8
_MAX_LAYOUTS = 16


class OclInterface(DeviceInterface):
    def __init__(self, device: torch.device, options: OutputOptions) -> None:
        self._runtime = devices.device(device.index)
        super().__init__(torch.device("ocl", self._runtime.index), options)
        self._planes_type = PinnedPlanes if self._runtime.capabilities.is_gpu else DirectPlanes
        self._plans: dict[Layout, tuple[Any, list[torch.Tensor]]] = {}
        self._in_flight: deque[tuple[torch.Event, Planes]] = deque()
        self._converted_from: str | None = None

    def memory_limit(self) -> int:
        return self._runtime.capabilities.largest_buffer

    def prepare(self, frame: av.VideoFrame) -> Planes:
        surface = surface_of(frame)
        self._converted_from = surface.converted_from
        return self._planes_type(surface, self.device)

    def convert(self, surface: Any, out: torch.Tensor) -> None:
        samples = surface.to_device()
        if surface.layout.format.sample_bytes == 2:
            samples = samples.view(torch.uint16)
        plan, tables = self._plans.get(surface.layout) or self._plan(surface.layout, samples, out)
        plan.run(self.device.index, [samples, *tables, out], [], None)
        self._in_flight.append((torch.accelerator.current_stream(self.device).record_event(), surface))
        # Planes are held until the device has read them, and a slow device must not let them pile up.
        while self._in_flight and (len(self._in_flight) > _MAX_FRAMES_IN_FLIGHT or self._in_flight[0][0].query()):
            self._in_flight[0][0].synchronize()
            self._in_flight.popleft()

    def describe(self) -> str:
        if self._converted_from:
            return f"decoded in software; FFmpeg converts {self._converted_from} to RGB, uploaded from host memory"
        return "decoded in software; the planes are uploaded from host memory and converted on the device"

    def _plan(self, layout: Layout, samples: torch.Tensor, out: torch.Tensor) -> tuple[Any, list[torch.Tensor]]:
        """Kept by layout alone: `launcher.run`'s look-up would cost a tenth of a frame's time."""
        conversion, host_tables = describe_conversion(layout, self.options)
        tables = [table.to(self.device) for table in host_tables]
        torch.accelerator.synchronize(self.device)  # Another stream may use the new tables, or still use old ones.
        if len(self._plans) == _MAX_LAYOUTS:
            self._plans.clear()

        def plan(p: Builder) -> Plan:
            convert_frame(p, conversion, *Slots().describe((samples, *tables, out)))
            return p.finish()

        self._plans[layout] = fit(plan, self._runtime, "video::convert").compiled, tables
        return self._plans[layout]
