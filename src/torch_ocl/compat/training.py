"""Makes Accelerate and transformers' Trainer train on ocl. The table gives the reasons."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from torch_ocl.compat import default_device
from torch_ocl.compat.hugging_face import is_ocl
from torch_ocl.frontend import random, selection


def _trains_on_ocl() -> bool:
    named = os.environ.get("ACCELERATE_TORCH_DEVICE")
    return default_device.is_preferred() if named is None else is_ocl(named)


def choose_device(state_class: Any) -> None:
    find_default, prepare_backend = state_class.default_device.fget, state_class._prepare_backend
    set_device = state_class.set_device

    def default_to_a_gpu(state: Any) -> torch.device:
        if default_device.is_preferred():
            return torch.device("ocl")
        device = find_default(state)
        return torch.device(default_device.without_ocl()) if is_ocl(device) else device

    def prepare_gloo(state: Any, cpu: bool = False, sagemaker_dp: bool = False, backend: str | None = None) -> Any:
        """Its mode for several CPUs is plain DDP over Gloo, on whichever device the state names."""
        if not cpu and int(os.environ.get("LOCAL_RANK", -1)) >= 0 and _trains_on_ocl():
            if state.device is None or state.device.index is None:
                state.device = default_device.of_this_process()
            cpu, backend = True, "gloo"
        return prepare_backend(state, cpu, sagemaker_dp, backend)

    def set_current_device(state: Any) -> None:
        if is_ocl(state.device) and state._cpu:  # an argument goes before the variable
            state.device = None
        set_device(state)
        if is_ocl(state.device):
            selection.set_device(state.device)

    state_class.default_device = property(default_to_a_gpu)
    state_class._prepare_backend, state_class.set_device = prepare_gloo, set_current_device


def follow_accelerate(set_up_devices: "functools.cached_property[torch.device]") -> None:
    set_up = set_up_devices.func

    def set_up_ocl(arguments: Any) -> torch.device:
        device = set_up(arguments)
        if device.type == "cpu" and not _trains_on_ocl():
            arguments.dataloader_pin_memory = False  # pinning would start our device for nothing
        if not is_ocl(getattr(arguments.distributed_state, "device", None)):
            return device
        arguments._n_gpu = 1  # or the batch would grow with the number of CUDA's cards
        return torch.device("ocl", selection.index_of(arguments.distributed_state.device))

    set_up_devices.func = set_up_ocl


def allow_bf16(is_available: Callable[[], bool]) -> Callable[[], bool]:
    return functools.wraps(is_available)(lambda: _trains_on_ocl() or is_available())


def checkpoint_generator(trainer_class: Any) -> None:
    save, load = trainer_class._save_rng_state, trainer_class._load_rng_state

    def file_in(checkpoint: str, trainer: Any) -> Path:
        return Path(checkpoint) / f"rng_state_ocl_{trainer.args.process_index}.pth"

    def save_ours_too(trainer: Any, output_dir: str) -> None:
        save(trainer, output_dir)
        if is_ocl(trainer.args.device):
            torch.save(random.get_rng_state(trainer.args.device), file_in(output_dir, trainer))

    def load_ours_too(trainer: Any, checkpoint: str | None) -> None:
        load(trainer, checkpoint)
        if checkpoint is not None and is_ocl(trainer.args.device) and file_in(checkpoint, trainer).exists():
            random.set_rng_state(torch.load(file_in(checkpoint, trainer), weights_only=True), trainer.args.device)

    trainer_class._save_rng_state, trainer_class._load_rng_state = save_ours_too, load_ours_too


def restore_on_ocl(set_device_states: Callable[..., None]) -> Callable[..., None]:
    """No other accelerator can train in this process."""
    return functools.partial(set_device_states, device_type="ocl")
