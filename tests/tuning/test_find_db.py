"""The find-db's file: its format, many writers, and every way in which it can be unusable."""

import json
import os
import random
import signal
import sqlite3
import warnings
from contextlib import closing, contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torch_ocl import conv
from torch_ocl.plan import Capabilities
from torch_ocl.tuning import archive, system_db, user_db
from torch_ocl.tuning.problem import parse
from torch_ocl.tuning.records import FindDbWarning, Ranking, Record, Timing, body_to_json, header_to_json
from torch_ocl.tuning.user_db import UserDb

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="starts its writers with fork")


def record(problem, solver="a"):
    timings = (Timing(solver, 1, "x=1", 0.5, 64),)
    return Record(Capabilities(), str(problem), "highest", timings, Ranking(timings, ((solver, 1),)))


def problems(db):
    return {stored.problem for stored in UserDb(db.path).everything()}


@pytest.fixture
def db(tmp_path):
    return UserDb(tmp_path / "find.sqlite")


@contextmanager
def warns(count, match=""):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    assert [(warning.category, match in str(warning.message)) for warning in caught] == [(FindDbWarning, True)] * count


def forked(work):
    """The child uses no device, and starts far sooner than a new interpreter."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


@settings(derandomize=True, max_examples=20, deadline=None)
@given(text=st.text() | st.just("'); DROP TABLE records; --"))
def test_any_text_survives_the_db_and_an_export(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("any")
    db, given = UserDb(folder / "find.sqlite"), record(text, solver=text)
    db.remember(given)
    archive.write(folder / "export", [UserDb(db.path).get(given.key)])
    (back,) = archive.read(folder / "export")
    assert (back.key, back.timings, back.ranking) == (given.key, given.timings, given.ranking)


@needs_fork
@pytest.mark.parametrize("start", ["new", "corrupt"])
def test_eight_processes_lose_nothing(db, start):
    if start == "corrupt":
        db.path.write_bytes(b"not a database" * 100)

    def write(writer):
        warnings.simplefilter("ignore", FindDbWarning)
        for step in range(5):
            db.remember(record(f"{writer} {step}"))
            db.remember(record("shared", solver=f"{writer} {step}"))

    children = [forked(lambda writer=writer: write(writer)) for writer in range(8)]
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 8
    assert (len(problems(db)), len(db.get(record("shared").key).timings)) == (41, 40)
    assert len(list(db.path.parent.glob("*.corrupt-*"))) == (start == "corrupt")


@needs_fork
def test_a_writer_killed_mid_write_costs_nothing(db):
    db.remember(record("kept"))
    size = db.path.stat().st_size

    def records_then_death():
        yield from (record(f"{index} {'x' * 9000}") for index in range(200))  # more than SQLite keeps in memory
        os.kill(os.getpid(), signal.SIGKILL)

    assert os.waitpid(forked(lambda: db.merge(records_then_death())), 0)[1] == signal.SIGKILL
    assert db.path.stat().st_size > size
    with warns(0):
        db.remember(record("later"))
    assert problems(db) == {"kept", "later"}


@pytest.mark.parametrize("damage", ["header", "pages", "truncated"])
def test_a_corrupt_file_is_set_aside_and_its_readable_records_are_kept(db, damage):
    db.merge([record(index) for index in range(300)])
    db.delete([record(7).key])
    data = bytearray(db.path.read_bytes())
    if damage == "truncated":
        del data[-20000:]
    for start in {"header": [0], "pages": range(user_db.PAGE_BYTES, len(data), user_db.PAGE_BYTES)}.get(damage, []):
        data[start : start + 64] = random.Random(start).randbytes(64)
    db.path.write_bytes(data)
    whole = (
        archive.compact(header_to_json(Capabilities()) | body_to_json(record(index))).encode() for index in range(300)
    )
    readable = {str(index) for index, text in enumerate(whole) if text in data}
    with warns(1, "corrupt"):
        db.recent()
        db.remember(record("new"))
    assert len(readable) > 250 and "7" not in readable
    assert problems(db) == readable | {"new"}
    assert [path.read_bytes() for path in db.path.parent.glob("*.corrupt-*")] == [data]


def test_one_malformed_record_hides_no_other(db):
    db.merge([record("good"), record("bad")])
    with closing(sqlite3.connect(db.path)) as connection, connection:
        connection.execute("UPDATE records_2 SET record = replace(record, '0.5', '\"x\"') WHERE problem = 'bad'")
    with warns(1, "corrupt"):
        assert problems(db) == {"good"}


def test_a_newer_format_is_left_untouched(db):
    db.remember(record("old"))
    with closing(sqlite3.connect(db.path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = db.path.read_bytes()
    with warns(1, "format is 99"):
        db.remember(record("new"))
        assert db.get(record("new").key).ranking
    assert db.path.read_bytes() == before


def test_a_lock_that_is_never_released_costs_one_wait(db, monkeypatch):
    monkeypatch.setattr(user_db, "PATIENCE_SECONDS", 0.05)
    db.remember(record("old"))
    with closing(sqlite3.connect(db.path)) as holder, warns(1, "locked"):
        holder.execute("BEGIN IMMEDIATE")
        db.remember(record("new"))
        assert db.get(record("old").key) and db.get(record("new").key)


def test_find_works_in_a_folder_that_cannot_be_written(lab):
    (lab.folder / "user").write_text("a file where the folder should be")
    with warns(1, "cannot be written"):
        assert [conv.find(lab.problem)[0].source for _ in range(2)] == ["measured", "user_db"]


def test_the_shipped_records_parse_and_are_in_canonical_form():
    for path in system_db.SHIPPED.glob("*.jsonl"):
        stored = archive.read(path)
        (header, *bodies), (shipped_header, *shipped) = archive.dumps(stored).split("\n"), path.read_text().split("\n")
        assert bodies == shipped
        # A capability that is newer than the file takes its default.
        assert json.loads(shipped_header)["device"].items() <= json.loads(header)["device"].items()
        assert all(parse(shipped.problem)[0].key == shipped.problem for shipped in stored)
