"""Keeps the disk cache within its limit, by removing what was used longest ago."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torch_ocl.runtime import cache, environment

VARIABLE = "PYTORCH_OCL_CACHE_LIMIT"
DEFAULT_LIMIT = 1 << 30
CORES_KEPT = 8  # one for each torch build that shares the cache
# Each folder of built programs, and where in it an entry lies. The driver's own cache has a folder for each.
PROGRAM_FOLDERS = {"programs": "*", "driver": "??/*"}

_SECONDS_BETWEEN_TRIMS = 60
_last_trim = time.time()


class Entry(NamedTuple):
    last_used: float
    size: int
    paths: tuple[Path, ...]

    def remove(self) -> None:
        for path in self.paths:
            with suppress(OSError):  # another process may have been first, or have it open
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def limit() -> int:
    value = environment.text(VARIABLE)
    return DEFAULT_LIMIT if value is None else environment.parse_whole_number(VARIABLE, value)


def programs() -> list[Entry]:
    folders = ((folder, pattern) for name, pattern in PROGRAM_FOLDERS.items() for folder in cache.existing(name))
    return [_entry(path) for folder, pattern in folders for path in folder.glob(pattern)]


def cores(keep: Path) -> list[Entry]:
    """Every build but `keep`, each with its checksum, lock and log."""
    found = (path for folder in cache.existing("core") for path in folder.glob("*.sha256") if path.stem != keep.stem)
    return [_entry(*checksum.parent.glob(f"{checksum.stem}.*")) for checksum in found]


def trim_cores(keep: Path) -> None:
    for entry in sorted(cores(keep), reverse=True)[CORES_KEPT - 1 :]:
        entry.remove()


def trim_programs(is_exiting: bool = False) -> None:
    """Call after a build. Measuring a full cache takes a while, so it happens seldom, and only once it has grown."""
    global _last_trim
    now = time.time()
    if not (is_exiting or now > _last_trim + _SECONDS_BETWEEN_TRIMS) or not _has_grown_since(_last_trim):
        return
    _last_trim = now
    entries = sorted(programs())
    excess = sum(entry.size for entry in entries) - limit()
    for entry in entries:
        # A driver may still be compiling in the folder of a program that is this new.
        if excess <= 0 or not is_exiting and entry.last_used > now - _SECONDS_BETWEEN_TRIMS:
            break
        entry.remove()
        excess -= entry.size


def _has_grown_since(moment: float) -> bool:
    parents = [*cache.existing("programs"), *(path for top in cache.existing("driver") for path in top.glob("??"))]
    return any(_stat(parent)[0] >= moment - 2 for parent in parents)  # some file systems count in steps of 2 s


def _entry(*paths: Path) -> Entry:
    stats = [_stat(file) for path in paths for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]
    return Entry(max((modified for modified, _ in stats), default=0), sum(size for _, size in stats), paths)


def _stat(path: Path) -> tuple[float, int]:
    try:
        stat = path.stat()
    except OSError:
        return 0, 0
    return stat.st_mtime, stat.st_size
