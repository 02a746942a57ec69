"""Streams and events. A stream is an in-order OpenCL queue."""

from abc import ABC
from contextlib import AbstractContextManager
from typing import Any

import torch

from torch_ocl.frontend.selection import DeviceLike, current_device, index_of, set_device

Stream = torch.Stream


class Event(ABC):  # noqa: B024
    """Makes a `torch.Event` from the arguments of CUDA's. No subclass would do: `elapsed_time` refuses them."""

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Any:
        if interprocess:
            raise RuntimeError("ocl events cannot be shared between processes")
        return torch.Event("ocl", enable_timing=enable_timing, blocking=blocking)


Event.register(torch.Event)


class StreamContext(AbstractContextManager[None]):
    """Makes a stream, and its device, current for a block. None does nothing."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream
        self._previous: list[tuple[int, Stream]] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._previous.append((current_device(), current_stream(self.stream.device)))
            set_stream(self.stream)

    def __exit__(self, *exception: Any) -> None:
        if self.stream is not None:
            index, previous = self._previous.pop()
            set_stream(previous)
            set_device(index)


def stream(stream: Stream | None) -> StreamContext:
    return StreamContext(stream)


def current_stream(device: DeviceLike = None) -> Stream:
    return torch.accelerator.current_stream(index_of(device))


def default_stream(device: DeviceLike = None) -> Stream:
    current = current_stream(device)
    return Stream(stream_id=0, device_index=current.device_index, device_type=current.device_type)


def set_stream(stream: Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


def synchronize(device: DeviceLike = None) -> None:
    """Waits for all of a device's streams, and raises what their kernels reported."""
    torch.accelerator.synchronize(index_of(device))
