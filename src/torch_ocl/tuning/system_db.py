"""The read-only records that ship with the package: one archive in data/ for each device, read when first needed."""

import functools
import re
from pathlib import Path

from torch_ocl.plan import Capabilities
from torch_ocl.runtime import environment
from torch_ocl.tuning import archive
from torch_ocl.tuning.records import MALFORMED, Key, Record, by_key, device_key

VARIABLE = "PYTORCH_OCL_SYSTEM_DB_DIR"
SHIPPED = Path(__file__).parent / "data"


def folder() -> Path:
    chosen = environment.text(VARIABLE)
    return Path(chosen).expanduser() if chosen else SHIPPED


def file_name(device: Capabilities) -> str:
    words = f"{device.name} {device.compute_units} units" + f" {device.matrix_units}" * bool(device.isa)
    words += f" emulated {device.matrix_units}" * device.emulates_units
    return "-".join(re.findall(r"[a-z0-9]+", words.lower())) + ".jsonl"


def files() -> dict[Path, Capabilities]:
    return _files(folder())


def get(key: Key) -> Record | None:
    matching = (path for path, device in files().items() if key.device.startswith(device.name))
    return next((load(path)[key] for path in matching if key in load(path)), None)


def describes(device: Capabilities) -> bool:
    return device_key(device) in map(device_key, files().values())


def everything() -> list[Record]:
    return [record for path in files() for record in load(path).values()]


@functools.cache
def load(path: Path) -> dict[Key, Record]:
    try:
        return by_key(archive.read(path))
    except (OSError, ValueError) as error:
        environment.log.warning("ignoring a file of the system find-db: %s", error)
        return {}


@functools.cache
def _files(within: Path) -> dict[Path, Capabilities]:
    found = {}
    for path in sorted(within.glob("*.jsonl")):
        try:
            found[path] = archive.first_device(path)
        except (OSError, *MALFORMED) as error:
            environment.log.warning("ignoring %s in the system find-db: %s", path, error)
    return found
