"""Runs code that was written for CUDA on ocl.

It replaces only the functions that take a device, so other ops cost nothing more, and every thread sees the change.
A TorchFunctionMode would add a Python call to each op, and serve one thread.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
import torch.distributed
import torch.jit._builtins
import torch.utils._device

from torch_ocl.frontend import cuda_names, device_module
from torch_ocl.frontend.cuda_names import translate, translating

Replacement = tuple[Any, str, Any]  # an owner, the name of its attribute, and the new value


@contextmanager
def as_cuda() -> Iterator[None]:
    """Inside the block, "cuda" means "ocl" and `torch.cuda` answers for it, in the whole process."""
    torch.utils._device._device_constructors()  # caches the functions that it must recognise: the originals
    groups = (_factories, _tensor_methods, _cuda_module, _device_arguments, _checkpoints, _distributed)
    with ExitStack() as undo:
        for owner, name, value in [replacement for group in groups for replacement in group()]:
            undo.enter_context(mock.patch.object(owner, name, value))
        yield


def _is_asked_by_pytorch() -> bool:
    """PyTorch's own code knows ocl by name, and would call CUDA's libraries if told that it has CUDA."""
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] == "torch"


@functools.cache
def _names_taking_a_device() -> set[str]:
    schemas = (schema for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("aten::"))
    taking = (schema for schema in schemas if any(each.name == "device" for each in schema.arguments))
    return {schema.name.removeprefix("aten::") for schema in taking} | {"tensor", "as_tensor", "asarray"}


def _factories() -> Iterator[Replacement]:
    for name in _names_taking_a_device():
        owner, attribute = (torch.fft, name.removeprefix("fft_")) if name.startswith("fft_") else (torch, name)
        original = vars(owner).get(attribute)
        if callable(original):
            yield owner, attribute, _scriptable_translation(name, original)


@functools.cache
def _scriptable_translation(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """TorchScript knows ops by their functions' addresses, so each must live for good: another could take its place."""
    translated = translating(original)
    torch.jit._builtins._register_builtin(translated, f"aten::{name}")
    return translated


def _tensor_methods() -> Iterator[Replacement]:
    original_type = torch.Tensor.type

    def cuda(self: Any, device: Any = None, non_blocking: bool = False, **keywords: Any) -> Any:
        return self.to(device=cuda_names.target(device), non_blocking=non_blocking, **keywords)

    def type_(self: torch.Tensor, dtype: Any = None, *arguments: Any, **keywords: Any) -> Any:
        result = original_type(self, cuda_names.translate_tensor_type(dtype), *arguments, **keywords)
        return result.replace("torch.ocl.", "torch.cuda.") if isinstance(result, str) else result

    def is_cuda(self: torch.Tensor) -> bool:
        return self.device.type == "cuda" or self.device.type == "ocl" and not _is_asked_by_pytorch()

    names = [name for name in _names_taking_a_device() | {"new", "new_tensor"} if name.startswith("new")] + ["to"]
    methods = {name: translating(getattr(torch.Tensor, name)) for name in names if hasattr(torch.Tensor, name)}
    for name, method in (methods | {"cuda": cuda, "type": type_, "is_cuda": property(is_cuda)}).items():
        yield torch.Tensor, name, method
    yield torch.UntypedStorage, "cuda", cuda
    # It lists by identity what a lazy parameter may do.
    lazy = torch.nn.parameter.UninitializedTensorMixin  # type: ignore[attr-defined]
    yield lazy, "_allowed_methods", [*lazy._allowed_methods, methods["to"], cuda]


def _cuda_module() -> Iterator[Replacement]:
    def except_for_pytorch(name: str) -> Callable[[], Any]:
        real, ours = getattr(torch.cuda, name), values[name]
        return functools.wraps(real)(lambda: real() if _is_asked_by_pytorch() else ours())

    public = {name: value for name, value in vars(device_module).items() if callable(value) and name[0] != "_"}
    values = {name: value if isinstance(value, type) else translating(value) for name, value in public.items()}
    values |= cuda_names.CUDA_OVERRIDES
    values |= {name: except_for_pytorch(name) for name in ("is_available", "is_initialized", "device_count")}
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random):
        yield from ((module, name, value) for name, value in values.items() if hasattr(module, name))
    for name in ("mark", "range_push", "range_pop", "range_start", "range_end", "range"):
        yield torch.cuda.nvtx, name, lambda *_, **__: nullcontext()


def _device_arguments() -> Iterator[Replacement]:
    for owner, name in (
        (torch.autocast, "__init__"),
        (torch.utils._device.DeviceContext, "__init__"),  # behind set_default_device and `with torch.device(...)`
        (torch.amp, "custom_fwd"),
        (torch.amp, "custom_bwd"),
        (torch, "get_autocast_dtype"),
        (torch, "get_device_module"),
    ):
        yield owner, name, translating(getattr(owner, name))

    scaler_init, is_autocast_enabled = torch.amp.GradScaler.__init__, torch.is_autocast_enabled

    def init_scaler(self: Any, device: str = "cuda", *arguments: Any, **keywords: Any) -> None:
        scaler_init(self, translate(device), *arguments, **keywords)

    yield torch.amp.GradScaler, "__init__", init_scaler
    yield torch, "is_autocast_enabled", lambda device_type="cuda": is_autocast_enabled(translate(device_type))
    yield torch, "get_autocast_gpu_dtype", functools.partial(torch.get_autocast_dtype, "ocl")
    yield torch, "set_default_tensor_type", cuda_names.setting_default_device(torch.set_default_tensor_type)
    yield torch, "Generator", cuda_names.translating_class(torch.Generator)


def _checkpoints() -> Iterator[Replacement]:
    """Serves both `map_location="cuda"` and a file that was saved from CUDA."""

    def restore(storage: Any, location: str) -> Any:
        is_cuda = translate(location) != location
        return torch.serialization.default_restore_location(storage, translate(location)) if is_cuda else None

    yield torch.jit, "load", translating(torch.jit.load)
    registry = torch.serialization._package_registry
    yield torch.serialization, "_package_registry", [(-1, lambda storage: None, restore), *registry]


def _distributed() -> Iterator[Replacement]:
    if not torch.distributed.is_available():
        return
    original = torch.distributed.init_process_group

    @functools.wraps(original)
    def init_process_group(backend: str | None = None, *arguments: Any, device_id: Any = None, **keywords: Any) -> None:
        original("gloo" if backend and "nccl" in backend.lower() else backend, *arguments, **keywords)

    yield torch.distributed, "init_process_group", init_process_group
