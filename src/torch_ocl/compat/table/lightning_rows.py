"""The patches of Lightning. Its Trainer and Fabric each come in two packages."""

import functools

from torch_ocl.compat import lightning, lightning_accelerator
from torch_ocl.compat.table.patch import Patch

_VERSIONS = "lightning 2.6"


def _rows_of_either(package: str, registry: str, connector: str, device_ids: str) -> tuple[Patch, ...]:
    return (
        Patch(
            f"{package}.accelerators:{registry}",
            _VERSIONS,
            "it is where an accelerator gets its name",
            functools.partial(lightning_accelerator.register, package),
        ),
        Patch(
            f"{package}.{connector}",
            _VERSIONS,
            '"auto" and "gpu" pick from a closed list, and any other accelerator\'s single device is the CPU',
            lightning.connect,
        ),
        Patch(
            f"{package}.{connector}._check_and_init_precision",
            _VERSIONS,
            "it would announce mixed precision, turn on CUDA's autocast, and so compute in fp32",
            lightning.autocast_on_ocl,
        ),
        Patch(
            f"{package}.strategies.ddp:DDPStrategy.{device_ids}",
            _VERSIONS,
            "with a device's index, it makes a CUDA stream",
            lightning.name_no_device,
        ),
    )


def _trainer_rows(package: str) -> tuple[Patch, ...]:
    connector = "trainer.connectors.accelerator_connector:_AcceleratorConnector"
    return (
        *_rows_of_either(package, "AcceleratorRegistry", connector, "determine_ddp_device_ids"),
        Patch(
            f"{package}.trainer.setup:_log_device_info",
            _VERSIONS,
            "it would say that no GPU is used",
            lightning.announce_ocl,
        ),
    )


def _fabric_rows(package: str) -> tuple[Patch, ...]:
    why = "`isolate_rng`, as around the Trainer's sanity check, knows only CUDA's generators"
    seed = f"{package}.utilities.seed"
    return (
        *_rows_of_either(package, "ACCELERATOR_REGISTRY", "connector:_Connector", "_determine_ddp_device_ids"),
        Patch(f"{seed}:_collect_rng_states", _VERSIONS, why, lightning.collect_our_generators, True),
        Patch(f"{seed}:_set_rng_states", _VERSIONS, why, lightning.restore_our_generators, True),
    )


ROWS = (
    *_trainer_rows("lightning.pytorch"),
    *_trainer_rows("pytorch_lightning"),
    *_fabric_rows("lightning.fabric"),
    *_fabric_rows("lightning_fabric"),
)
