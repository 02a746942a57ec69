"""Changes to Ultralytics. The table gives the reasons."""

import functools
import inspect
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from torch_ocl.compat import default_device
from torch_ocl.frontend import cuda_names, device_module, patching, selection

Function = Callable[..., Any]


def select_ocl(select_device: Function) -> Function:
    @functools.wraps(select_device)
    def select(device: Any = "", newline: bool = False, verbose: bool = True) -> Any:
        from ultralytics.utils import LOGGER

        name = re.sub(r"[\s'()\[\]]|none", "", str(device).lower())
        if not (name.startswith("ocl") if name else default_device.is_gpu()):
            return select_device(device, newline, verbose)
        if not re.fullmatch(r"(ocl(:[0-9]{1,2})?)?", name):
            several = "For several GPUs, run with PYTORCH_OCL_AS_CUDA=1 and 'device=0,1'."
            raise ValueError(f"Invalid 'device={device}'. Use 'ocl' or 'ocl:0'. {several}")
        index = selection.index_of(name or None)
        selection.set_device(index)
        if verbose:
            LOGGER.info(f"Ultralytics on OCL:{index} ({selection.get_device_name(index)})" + "\n" * newline)
        return torch.device("ocl", index)

    return select


def leave_exported_models(initialize: Function) -> Function:
    @functools.wraps(initialize)
    def load(backend: Any, *arguments: Any, **options: Any) -> None:
        model, device = options.get("model", next(iter(arguments), None)), options.get("device")
        is_file_for_ocl = isinstance(model, str | Path) and getattr(device, "type", None) == "ocl"
        if is_file_for_ocl and backend._model_type(model) not in ("pt", "torchscript"):
            from ultralytics.utils import LOGGER

            options["device"] = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
            LOGGER.warning(f"{model} is no PyTorch model, so it runs on {options['device']} and not on ocl.")
        initialize(backend, *arguments, **options)

    return load


def autocast_on_ocl(autocast: Function) -> Function:
    @functools.wraps(autocast)
    def cast(enabled: bool | torch.dtype, device: str | None = None) -> Any:
        if device == "ocl" or device is None and torch.is_autocast_enabled("ocl"):
            return torch.autocast("ocl", enabled if isinstance(enabled, torch.dtype) else None, bool(enabled))
        return autocast(enabled) if device is None else autocast(enabled, device)

    return cast


def scale_gradients(set_up: Function) -> Function:
    @functools.wraps(set_up)
    def set_up_on_ocl(trainer: Any, *arguments: Any, **options: Any) -> Any:
        if trainer.device.type != "ocl":
            return set_up(trainer, *arguments, **options)
        # Not afterwards, since the same call gives the scaler its state from a checkpoint.
        scaler = cuda_names.stand_in_class(torch.amp.GradScaler, cuda_names.translating)
        with patching.replaced(torch.amp, "GradScaler", scaler):
            return set_up(trainer, *arguments, **options)

    return set_up_on_ocl


def wait_for_the_device(initialize: Function) -> Function:
    @functools.wraps(initialize)
    def start(timer: Any, *arguments: Any, **options: Any) -> None:
        initialize(timer, *arguments, **options)
        if str(timer.device).startswith("ocl"):
            timer.accelerator = device_module

    return start


def keep_every_image(suppress: Function) -> Function:
    signature = inspect.signature(suppress)

    @functools.wraps(suppress)
    def suppress_unhurried(prediction: Any, *arguments: Any, **options: Any) -> Any:
        first = prediction[0] if isinstance(prediction, list | tuple) else prediction
        if first.device.type == "ocl" and "max_time_img" not in signature.bind(first, *arguments, **options).arguments:
            options["max_time_img"] = math.inf
        return suppress(prediction, *arguments, **options)

    return suppress_unhurried
