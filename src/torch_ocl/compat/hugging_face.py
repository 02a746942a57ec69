"""Changes to Hugging Face's libraries. The table gives the reasons."""

import functools
from abc import ABC
from collections.abc import Callable
from typing import Any, Self

import torch

from torch_ocl.frontend import streams
from torch_ocl.frontend.graphs import is_current_stream_capturing
from torch_ocl.runtime import devices


def is_ocl(device: Any) -> bool:
    return str(device).partition(":")[0] == "ocl"


class _Uploading:
    """A safetensors file, or a slice of one of its tensors, that is read on the CPU and gives tensors on a device."""

    def __init__(self, source: Any, device: torch.device) -> None:
        self._source, self._device = source, device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def __enter__(self) -> Self:
        self._source.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._source.__exit__(*exception)

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._source[index].to(self._device)

    def get_slice(self, name: str) -> "_Uploading":
        return _Uploading(self._source.get_slice(name), self._device)

    def get_tensor(self, name: str) -> torch.Tensor:
        return self._source.get_tensor(name).to(self._device)

    def get_tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.get_tensor(name) for name in self._source.offset_keys()}


def open_onto_device(original: type) -> type:
    @functools.wraps(original, updated=())
    class SafeOpen(ABC):  # noqa: B024 (the original allows no subclass)
        def __new__(cls, filename: Any, framework: str, device: Any = "cpu", *more: Any, **options: Any) -> Any:
            if is_ocl(device) and framework in ("pt", "torch", "pytorch"):
                return _Uploading(original(filename, framework, "cpu", *more, **options), torch.device(device))
            return original(filename, framework, device, *more, **options)

    safe_open: Any = SafeOpen
    safe_open.register(original)
    safe_open.register(_Uploading)
    return safe_open


def skip_hub_kernels(kernelize: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(kernelize)
    def kernelize_elsewhere(model: torch.nn.Module, *arguments: Any, **options: Any) -> Any:
        device = options.get("device") or next((parameter.device for parameter in model.parameters()), None)
        return model if is_ocl(device) else kernelize(model, *arguments, **options)

    return kernelize_elsewhere


class _OnCuda:
    """A model that only claims to be there."""

    device = torch.device("cuda")

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


def compile_decoding(should_compile: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(should_compile)
    def should_compile_as_on_cuda(model: Any, *arguments: Any, **options: Any) -> bool:
        return should_compile(_OnCuda(model) if is_ocl(model.device) else model, *arguments, **options)

    return should_compile_as_on_cuda


def defer_stopping(check: Any) -> None:
    """Only with a static cache that is dropped afterwards, so that a step too many needs no undoing."""
    is_supported, start = check.is_supported, check.__init__

    def is_supported_on_ocl(device: Any, cache: Any, cache_is_returned: bool, *more: Any, **options: Any) -> bool:
        is_static = type(cache).__name__ == "StaticCache" and not cache_is_returned
        as_if = torch.device("mps") if is_ocl(device) and is_static else device  # where every version defers
        return is_supported(as_if, cache, cache_is_returned, *more, **options)

    def start_pinned(self: Any, input_ids: torch.Tensor, *more: Any, **options: Any) -> None:
        start(self, input_ids, *more, **options)
        if is_ocl(input_ids.device):
            slots = (tuple(x.pin_memory() if torch.is_tensor(x) else x for x in slot) for slot in self.slots)
            self.slots = type(self.slots)(slots)

    check.is_supported, check.__init__ = staticmethod(is_supported_on_ocl), start_pinned


def give_our_default_stream(default_stream: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(default_stream)
    def default_stream_of(device: Any = None) -> Any:
        return streams.default_stream(device) if is_ocl(device) else default_stream(device)

    return default_stream_of


def notice_captures(is_capturing: Callable[[], bool]) -> Callable[[], bool]:
    @functools.wraps(is_capturing)
    def is_any_capturing() -> bool:
        return is_capturing() or not torch.compiler.is_compiling() and is_current_stream_capturing()

    return is_any_capturing


def avoid_missing_float64(adjust: Callable[[torch.dtype, Any], torch.dtype]) -> Callable[..., torch.dtype]:
    @torch.compiler.assume_constant_result
    def has_fp64(index: int | None) -> bool:
        return devices.device(index).capabilities.fp64

    @functools.wraps(adjust)
    def adjust_for_ocl(dtype: torch.dtype, device: torch.device) -> torch.dtype:
        is_missing = dtype == torch.float64 and device.type == "ocl" and not has_fp64(device.index)
        return torch.float32 if is_missing else adjust(dtype, device)

    return adjust_for_ocl
