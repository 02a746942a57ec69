"""Where Hugging Face's libraries put a model that was given no device. The table gives the reasons."""

import functools
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from torch_ocl.compat import default_device
from torch_ocl.compat.hugging_face import is_ocl
from torch_ocl.frontend import memory, patching
from torch_ocl.targets import system_memory


def place_pipeline(start: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(start)

    @functools.wraps(start)
    def start_on_ocl(pipeline: Any, *arguments: Any, **options: Any) -> None:
        call = signature.bind(pipeline, *arguments, **options)
        model, device = call.arguments["model"], call.arguments.get("device")
        device_map = getattr(model, "hf_device_map", None)
        if device_map is None:
            call.arguments["device"] = _pipeline_device(model, device)
        start(*call.args, **call.kwargs)
        if device_map and isinstance(first := next(iter(device_map.values())), int):
            pipeline.device = torch.device("ocl", first)  # as Accelerate read the number

    return start_on_ocl


def _pipeline_device(model: Any, device: Any) -> Any:
    if device is None and is_ocl(model.device):
        return model.device
    if device is None and default_device.is_preferred():
        return default_device.of_this_process()
    if isinstance(device, int) and device >= 0 and default_device.is_preferred():
        return torch.device("ocl", device)
    return device


def name_our_gpu(name_device: Callable[[], str]) -> Callable[[], str]:
    @functools.wraps(name_device)
    def name_ours_first() -> str:
        return str(default_device.of_this_process()) if default_device.is_preferred() else name_device()

    return name_ours_first


def infer_only_a_gpu(infer_device: Callable[[], str]) -> Callable[[], str]:
    @functools.wraps(infer_device)
    def infer_ours_first() -> str:
        if default_device.is_preferred():
            return "ocl"
        found = infer_device()
        return "cpu" if is_ocl(found) else found

    return infer_ours_first


def budget_gpus_only(get_max_memory: Callable[..., dict[Any, Any]]) -> Callable[..., dict[Any, Any]]:
    @functools.wraps(get_max_memory)
    def get_for_gpus(max_memory: dict[Any, Any] | None = None) -> dict[Any, Any]:
        if max_memory is not None:
            return get_max_memory(max_memory)
        wanted = default_device.peers() if default_device.is_preferred() else []
        budgets: dict[Any, int] = {index: memory.mem_get_info(index)[0] for index in wanted}
        return budgets | {"cpu": system_memory.free_on_host()}

    return get_for_gpus


def quantise_on_our_gpu(update_device_map: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(update_device_map)
    def update_for_ocl(quantizer: Any, device_map: Any) -> Any:
        if device_map is None and default_device.is_preferred():
            device_map = {"": default_device.of_this_process()}
        return update_device_map(quantizer, device_map)

    return update_for_ocl


def quantise_diffusers(quantizer_class: Any) -> None:
    validate = quantizer_class.validate_environment

    @functools.wraps(validate)
    def validate_for_ocl(quantizer: Any, *arguments: Any, **options: Any) -> None:
        device_map = options.get("device_map")
        named = device_map.values() if isinstance(device_map, dict) else [device_map]
        is_ours = any(map(is_ocl, named)) or default_device.is_preferred()
        # Only its first check asks for a device. The others still apply.
        with patching.replaced(torch.xpu, "is_available", lambda: True) if is_ours else nullcontext():
            validate(quantizer, *arguments, **options)

    quantizer_class.validate_environment = validate_for_ocl
    quantizer_class.update_device_map = quantise_on_our_gpu(quantizer_class.update_device_map)
