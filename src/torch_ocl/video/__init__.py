"""Video decoded into tensors on any device, with torchcodec's names. See docs/video.md."""

from importlib.util import find_spec

if find_spec("av") is None:
    raise ImportError("torch_ocl.video needs PyAV 18 or 19: install torch-ocl's `video` extra, or `pip install av`")

from torch_ocl.video import samplers, transforms
from torch_ocl.video.decoder import VideoDecoder
from torch_ocl.video.errors import TruncatedVideoError, TruncatedVideoWarning, UnsupportedStreamError, VideoError
from torch_ocl.video.frames import CpuFallbackStatus, Frame, FrameBatch
from torch_ocl.video.interface import DeviceInterface
from torch_ocl.video.metadata import VideoStreamMetadata
from torch_ocl.video.options import CropStep, Orientation, OutputOptions, ResizeStep
from torch_ocl.video.registry import list_backends, register_device_interface
from torch_ocl.video.surface import Surface, surface_of

__all__ = [
    "CpuFallbackStatus",
    "CropStep",
    "DeviceInterface",
    "Frame",
    "FrameBatch",
    "Orientation",
    "OutputOptions",
    "ResizeStep",
    "Surface",
    "TruncatedVideoError",
    "TruncatedVideoWarning",
    "UnsupportedStreamError",
    "VideoDecoder",
    "VideoError",
    "VideoStreamMetadata",
    "list_backends",
    "register_device_interface",
    "samplers",
    "surface_of",
    "transforms",
]
