"""NVIDIA's hardware decoder. Where the OpenCL driver can import CUDA's memory, frames stay on the GPU."""

import av
import torch
from av.codec.hwaccel import HWAccel
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from torch_ocl.runtime.environment import log
from torch_ocl.targets.makers import why_no_decoder
from torch_ocl.video.backends import cuda_driver, first_frame, shared_memory
from torch_ocl.video.backends.adapter import Adapter, adapter_of
from torch_ocl.video.backends.hardware import HardwareInterface
from torch_ocl.video.backends.uploads import Planes
from torch_ocl.video.errors import UnsupportedStreamError
from torch_ocl.video.options import OutputOptions
from torch_ocl.video.surface import layout_of


class NvdecInterface(HardwareInterface):
    priority = 20
    ffmpeg_name = "cuda"
    label = "NVDEC"
    most_decoders = 8  # An H100 has seven engines; it is slower with 16.
    opening_cost = 60  # 0.13 s on an H100, where the driver opens them one at a time

    def __init__(self, device: torch.device, options: OutputOptions) -> None:
        super().__init__(device, options)
        self._ordinal = int(self.ffmpeg_device or 0)
        self._shared: shared_memory.SharedBuffers | None = None
        if shared_memory.EXTENSION in adapter_of(device).extensions:
            try:
                self._shared = shared_memory.SharedBuffers(self.device, self._ordinal)
            except UnsupportedStreamError as error:
                log.info("NVDEC's frames will pass through host memory: %s", error)

    @classmethod
    def locate(cls, adapter: Adapter) -> str:
        if reason := why_no_decoder(cls.label, adapter.vendor_id):
            raise UnsupportedStreamError(f"{adapter.name} is {reason}")
        return str(cuda_driver.device_at(adapter.pci_address))

    def acceleration(self) -> HWAccel:
        options: dict[str, object] = {"current_ctx": "1", "primary_ctx": "0"}
        return HWAccel("cuda", self.ffmpeg_device, allow_software_fallback=False, options=options, is_hw_owned=True)

    def open_codec(self, stream: VideoStream) -> VideoCodecContext:
        with cuda_driver.current(self._ordinal):
            return super().open_codec(stream)

    def prepare(self, frame: av.VideoFrame) -> Planes:
        if expected := self.take_expected():
            first_frame.check_size(frame, expected)
        if frame.sw_format is None:
            return super().prepare(frame)
        shared, layout = self._shared, layout_of(frame, frame.sw_format.name)
        if shared and layout:
            try:
                return shared.take(frame, layout)
            except UnsupportedStreamError as error:
                log.info("NVDEC's frames will pass through host memory: %s", error)
        self._shared = None
        return super().prepare(frame.reformat(format=frame.sw_format.name))  # This only downloads.

    def describe(self) -> str:
        return "decoded by NVDEC; the planes stay on the device" if self._shared else super().describe()
