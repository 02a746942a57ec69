"""The user's find-db: one SQLite file that many processes share. No fault of it stops their work.

Each use opens its own connection, which is safe across threads and forks. The rollback journal, unlike a
write-ahead log, also works on network file systems.

Each format has its own table, so releases can share the file. This one reads both tables, and adds only to its own.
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
from typing import Any, NamedTuple, TypeVar

import filelock
import platformdirs

from torch_ocl.runtime import environment
from torch_ocl.tuning import archive, format1, records
from torch_ocl.tuning.records import FORMAT, FindDbWarning, Key, Record, by_key

Result = TypeVar("Result")

PATIENCE_SECONDS = 10
PAGE_BYTES = 32768  # holds a whole record, so that one can be found in a damaged file

TABLE = f"records_{FORMAT}"
_TABLES = (format1.TABLE, TABLE)
_OLDEST_READER = 1  # the file's user_version: a release that knows only an older format leaves the file alone
_SCHEMA = """CREATE TABLE IF NOT EXISTS {} (
    device TEXT, driver TEXT, problem TEXT, precision TEXT, record TEXT NOT NULL,
    PRIMARY KEY (device, driver, problem, precision))"""
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_READONLY_DBMOVED")  # the last: set aside while we wrote


class Unavailable(OSError):
    """The file cannot be used, and is left as it is."""


class _UnnoticedDamage(sqlite3.DatabaseError):
    """Damage that SQLite does not notice, as in a file cut off within its last page."""


class _Row(NamedTuple):
    table: str
    rowid: int
    record: Record


class UserDb:
    """`get`, `recent`, `remember` and `forget` serve Find, and warn once. The other methods raise Unavailable."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._unsaved: dict[Key, Record] = {}
        self._has_warned = False
        self._is_stuck = False  # after one wait in vain, later ones are short
        self._recent: tuple[object, tuple[Record, ...]] = (None, ())

    def get(self, key: Key) -> Record | None:
        stored = self._leniently(lambda: self._transact(lambda db: _get(db, key), writes=False))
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
        return sorted(self._select("", []), key=lambda record: record.key)

    def merge(self, newer: Sequence[Record]) -> int:
        return self._transact(lambda connection: _merge(connection, newer), writes=True) or 0

    def delete(self, keys: Sequence[Key]) -> None:
        for key in keys:
            self._unsaved.pop(key, None)
        if keys:
            self._transact(lambda connection: _delete(connection, keys), writes=True)

    def _select(self, clause: str, values: Sequence[Any]) -> list[Record]:
        rows = self._transact(lambda connection: _select(connection, clause, values), writes=False) or []
        return list(by_key(row.record for row in rows).values())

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
            with suppress(FileNotFoundError):  # another process has just set it aside
                if self.path.stat().st_size % connection.execute("PRAGMA page_size").fetchone()[0]:
                    raise _UnnoticedDamage("the file ends within a page")
            if writes:
                for table in _TABLES:
                    connection.execute(_SCHEMA.format(table))
                connection.execute(f"PRAGMA user_version = {max(version, _OLDEST_READER)}")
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
            readable = by_key(_salvage(aside.read_bytes())).values()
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


def _select(connection: sqlite3.Connection, clause: str, values: Sequence[Any]) -> list[_Row]:
    """The older format's rows come first."""
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    rows = []
    for table in filter(present.__contains__, _TABLES):
        for rowid, text in connection.execute(f"SELECT rowid, CAST(record AS BLOB) FROM {table} {clause}", values):
            if not (record := _decode(text)):
                raise _UnnoticedDamage("a record is malformed")
            rows.append(_Row(table, rowid, record))
    return rows


def _rows_of(connection: sqlite3.Connection, key: Key) -> list[_Row]:
    devices = [key.device, *format1.device_keys(key.device)]
    clause = f"WHERE device IN ({', '.join('?' * len(devices))}) AND driver = ? AND problem = ? AND precision = ?"
    return [row for row in _select(connection, clause, [*devices, *key[1:]]) if row.record.key == key]


def _get(connection: sqlite3.Connection, key: Key) -> Record | None:
    return by_key(row.record for row in _rows_of(connection, key)).get(key)


def _delete(connection: sqlite3.Connection, keys: Iterable[Key]) -> None:
    for key in keys:
        for table, rowid, _ in _rows_of(connection, key):
            connection.execute(f"DELETE FROM {table} WHERE rowid = ?", [rowid])


def _merge(connection: sqlite3.Connection, newer: Iterable[Record]) -> int:
    count = 0
    for record in newer:
        merged = record.over(_get(connection, record.key))
        text = archive.compact(records.header_to_json(merged.device) | records.body_to_json(merged))
        count += connection.execute(f"REPLACE INTO {TABLE} VALUES (?, ?, ?, ?, ?)", (*record.key, text)).rowcount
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
    return is_reported or isinstance(error, _UnnoticedDamage)


def _is_sound(connection: sqlite3.Connection) -> bool:
    _select(connection, "", [])
    return connection.execute("PRAGMA integrity_check(1)").fetchone()[0] == "ok"


def _salvage(damaged: bytes) -> Iterator[Record]:
    """Each record names its own key, so it needs none of SQLite's structures."""
    for match in sorted(re.finditer(rb'\{"format":\d', damaged), key=lambda match: match[0]):  # older formats first
        if record := _decode.__wrapped__(damaged[match.start() : match.start() + PAGE_BYTES]):
            yield record
