"""The user's find-db: one SQLite file that many processes share. No fault of it stops their work.

Each use opens its own connection, which is safe across threads and forks. The rollback journal, unlike a
write-ahead log, also works on network file systems.
"""

import functools
import json
import re
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import filelock
import platformdirs

from torch_ocl.runtime import environment
from torch_ocl.tuning import archive, records
from torch_ocl.tuning.records import FORMAT, FindDbWarning, Key, Record

Result = TypeVar("Result")

PATIENCE_SECONDS = 10
PAGE_BYTES = 32768  # holds a whole record, so that one can be found in a damaged file

_SCHEMA = """CREATE TABLE records (
    device TEXT, driver TEXT, problem TEXT, precision TEXT, record TEXT NOT NULL,
    PRIMARY KEY (device, driver, problem, precision))"""
_BY_KEY = "WHERE device = ? AND driver = ? AND problem = ? AND precision = ?"
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_READONLY_DBMOVED")  # the last: set aside while we wrote


class Unavailable(OSError):
    """The file cannot be used, and is left as it is."""


class _BadRecord(sqlite3.DatabaseError):
    """Damage that SQLite does not notice, as in a file cut off within its last page."""


class UserDb:
    """`get`, `recent`, `remember` and `forget` serve Find, and warn once. The other methods raise Unavailable."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._unsaved: dict[Key, Record] = {}
        self._has_warned = False
        self._is_stuck = False  # after one wait in vain, later ones are short
        self._recent: tuple[object, tuple[Record, ...]] = (None, ())

    def get(self, key: Key) -> Record | None:
        stored = next(iter(self._leniently(lambda: self._select(_BY_KEY, key)) or ()), None)
        return self._unsaved[key].over(stored) if key in self._unsaved else stored

    def recent(self, limit: int = 4000) -> tuple[Record, ...]:
        """The same tuple until the file changes."""
        stamp: object = None
        with suppress(OSError):
            status = self.path.stat()
            stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
        if self._recent[0] != (stamp,):
            stored = self._leniently(lambda: self._select("ORDER BY rowid DESC LIMIT ?", [limit])) or []
            self._recent = ((stamp,), (*self._unsaved.values(), *stored))
        return self._recent[1]

    def remember(self, record: Record) -> None:
        """What cannot be written lasts for this process."""
        self._unsaved[record.key] = merged = record.over(self._unsaved.get(record.key))
        if self._leniently(lambda: self.merge([merged])):
            self._unsaved.pop(record.key, None)

    def forget(self, key: Key) -> None:
        if self.get(key):
            self._leniently(lambda: self.delete([key]))

    def everything(self) -> list[Record]:
        return self._select("ORDER BY device, driver, problem, precision", [])

    def merge(self, newer: Sequence[Record]) -> int:
        return self._transact(lambda connection: _merge(connection, newer), writes=True) or 0

    def delete(self, keys: Sequence[Key]) -> None:
        for key in keys:
            self._unsaved.pop(key, None)
        if keys:
            self._transact(lambda db: db.executemany(f"DELETE FROM records {_BY_KEY}", keys).rowcount, writes=True)

    def _select(self, clause: str, values: Sequence[Any]) -> list[Record]:
        return self._transact(lambda connection: _select(connection, clause, values), writes=False) or []

    def _transact(self, work: Callable[[sqlite3.Connection], Result], writes: bool) -> Result | None:
        if writes:
            self._recent = (None, ())
        try:
            try:
                return self._attempt(work, writes)
            except sqlite3.DatabaseError as error:
                if not _is_damage(error):
                    raise
            self._set_aside()
            return self._attempt(work, writes)
        except (sqlite3.Error, OSError) as error:
            self._is_stuck |= getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
            raise Unavailable(f"The find-db {self.path} cannot be {'written' if writes else 'read'}: {error}") from None

    def _attempt(self, work: Callable[[sqlite3.Connection], Result], writes: bool) -> Result | None:
        if writes:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        elif not self.path.exists():
            return None
        patience = 0.05 if self._is_stuck else PATIENCE_SECONDS
        with closing(sqlite3.connect(self.path, timeout=patience, isolation_level=None)) as connection:
            if writes:
                connection.execute(f"PRAGMA page_size = {PAGE_BYTES}")
                connection.execute("PRAGMA secure_delete = ON")  # or a salvage would revive what was deleted
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise Unavailable(f"its format is {version}, and this release knows up to {FORMAT}")
            if version == 0 and not writes:
                return None
            if version == 0:
                connection.execute(_SCHEMA)
                connection.execute(f"PRAGMA user_version = {FORMAT}")
            result = work(connection)
            connection.execute("COMMIT")
            return result

    def _set_aside(self) -> None:
        """Renames a damaged file, and starts a new one with the records that can still be read."""
        with filelock.FileLock(f"{self.path}.lock", timeout=PATIENCE_SECONDS):
            try:
                if self._attempt(_is_sound, writes=False) is not False:  # another process has seen to it
                    return
            except sqlite3.DatabaseError as error:
                if not _is_damage(error):
                    raise
            aside = self.path.with_name(f"{self.path.name}.corrupt-{time.time_ns()}")
            self.path.rename(aside)
            readable = list(_salvage(aside.read_bytes()))
            self._attempt(lambda connection: _merge(connection, readable), writes=True)
        self._warn(f"The find-db was corrupt. It is now {aside}, and {len(readable)} record(s) were recovered")

    def _leniently(self, action: Callable[[], Result]) -> Result | None:
        try:
            return action()
        except Unavailable as error:
            self._warn(f"{error}. New timings last only for this process; PYTORCH_OCL_DB_DIR chooses another folder")
            return None

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{message}.", FindDbWarning, stacklevel=2)


def current() -> UserDb:
    return _in_folder(environment.text("PYTORCH_OCL_DB_DIR"))


@functools.cache
def _in_folder(folder: str | None) -> UserDb:
    return UserDb(Path(folder or platformdirs.user_data_dir("torch-ocl")).expanduser().absolute() / "find.sqlite")


def _select(connection: sqlite3.Connection, clause: str, values: Sequence[Any]) -> list[Record]:
    rows = connection.execute(f"SELECT CAST(record AS BLOB) FROM records {clause}", values)
    decoded = [_decode(text) for (text,) in rows]
    if not all(decoded):
        raise _BadRecord("a record is malformed")
    return list(filter(None, decoded))


def _merge(connection: sqlite3.Connection, newer: Iterable[Record]) -> int:
    count = 0
    for record in newer:
        merged = record.over(next(iter(_select(connection, _BY_KEY, record.key)), None))
        text = archive.compact(records.header_to_json(merged.device) | records.body_to_json(merged))
        count += connection.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", (*record.key, text)).rowcount
    return count


@functools.lru_cache(maxsize=4096)
def _decode(text: bytes) -> Record | None:
    """Reads the record that `text` starts with."""
    try:
        value, _ = json.JSONDecoder().raw_decode(text.decode("latin-1"))
        return records.body_from_json(value, records.header_from_json(value))
    except records.MALFORMED:
        return None


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    is_reported = getattr(error, "sqlite_errorname", "").startswith(_DAMAGE) or "unsupported file format" in str(error)
    return is_reported or isinstance(error, _BadRecord)


def _is_sound(connection: sqlite3.Connection) -> bool:
    _select(connection, "", [])
    return connection.execute("PRAGMA integrity_check(1)").fetchone()[0] == "ok"


def _salvage(damaged: bytes) -> Iterator[Record]:
    """Each record names its own key, so it needs none of SQLite's structures."""
    for match in re.finditer(rb'\{"format":', damaged):
        if record := _decode.__wrapped__(damaged[match.start() : match.start() + PAGE_BYTES]):
            yield record
