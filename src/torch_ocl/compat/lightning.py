"""Changes to Lightning's Trainer and to Fabric, beyond their accelerator. The table gives the reasons."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from torch_ocl.compat import default_device
from torch_ocl.compat.hugging_face import is_ocl
from torch_ocl.compat.lightning_accelerator import OclAccelerator
from torch_ocl.frontend import random, selection


def _device_of(connector: Any) -> Any:
    """The one that is settled so far, by the user's strategy or by the accelerator."""
    single = getattr(connector._strategy_flag, "_root_device", None)
    return single or next(iter(connector._parallel_devices), None)


def connect(connector_class: Any) -> None:
    """The Trainer's connector and Fabric's have the same steps."""
    module = sys.modules[connector_class.__module__]
    count_devices, choose_strategy = connector_class._set_devices_flag_if_auto_passed, connector_class._choose_strategy

    def preferring_ocl(choose: Callable[[], str]) -> Callable[[Any], str]:
        def choose_ours_first(connector: Any) -> str:
            device = _device_of(connector)
            return "ocl" if (is_ocl(device) if device else default_device.is_preferred()) else choose()

        return choose_ours_first

    def count_our_devices(connector: Any) -> None:
        is_ours = isinstance(connector.accelerator, OclAccelerator)
        if is_ours and module._IS_INTERACTIVE and connector._devices_flag == "auto":
            connector._devices_flag = 1  # a notebook forks its ranks, which no driver survives
        count_devices(connector)

    def choose_our_strategy(connector: Any) -> Any:
        strategy, device = choose_strategy(connector), _device_of(connector)
        return type(strategy)(device) if type(strategy) is module.SingleDeviceStrategy and is_ocl(device) else strategy

    for name in ("_choose_auto_accelerator", "_choose_gpu_accelerator_backend"):
        setattr(connector_class, name, preferring_ocl(getattr(connector_class, name)))
    connector_class._set_devices_flag_if_auto_passed = count_our_devices
    connector_class._choose_strategy = choose_our_strategy


def autocast_on_ocl(choose_precision: Callable[[Any], Any]) -> Callable[[Any], Any]:
    module = sys.modules[choose_precision.__module__]

    @functools.wraps(choose_precision)
    def choose_for_ocl(connector: Any) -> Any:
        flags = vars(connector)  # the Trainer's names, or Fabric's
        precision = flags.get("_precision_flag") or flags["_precision_input"]
        plugin = flags.get("_precision_plugin_flag") or flags.get("_precision_instance")
        if plugin or precision not in ("16-mixed", "bf16-mixed") or not is_ocl(_device_of(connector)):
            return choose_precision(connector)
        module.rank_zero_info(f"Using {precision} Automatic Mixed Precision (AMP) on ocl")
        return module.MixedPrecision(precision, "ocl")

    return choose_for_ocl


def name_no_device(device_ids: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """DDP then uses the device that the model is on."""
    return functools.wraps(device_ids)(lambda strategy: None if is_ocl(strategy.root_device) else device_ids(strategy))


def announce_ocl(announce: Callable[[Any], None]) -> Callable[[Any], None]:
    module = sys.modules[announce.__module__]

    @functools.wraps(announce)
    def announce_ours(trainer: Any) -> None:
        if is_ocl(device := trainer.strategy.root_device):
            module.rank_zero_info(f"Using {device}: {selection.get_device_name(device)}")
        else:
            announce(trainer)

    return announce_ours


def collect_our_generators(collect: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    @functools.wraps(collect)
    def collect_ours_too(include_cuda: bool = True) -> dict[str, Any]:
        ours = {"torch.ocl": random.get_rng_state_all()} if include_cuda and selection.is_initialized() else {}
        return collect(include_cuda) | ours

    return collect_ours_too


def restore_our_generators(restore: Callable[[dict[str, Any]], None]) -> Callable[[dict[str, Any]], None]:
    @functools.wraps(restore)
    def restore_ours_too(rng_state_dict: dict[str, Any]) -> None:
        restore(rng_state_dict)
        random.set_rng_state_all(rng_state_dict.get("torch.ocl", ()))

    return restore_ours_too
