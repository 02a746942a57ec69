"""What was stored in format 1 opens whole, and is found for its device. Commit 0a6a1a9 wrote the files in format1/."""

import gzip
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from support import card

from torch_ocl import targets
from torch_ocl.plan import Builder, Capabilities
from torch_ocl.runtime import limits
from torch_ocl.tuning import archive, modes, system_db
from torch_ocl.tuning.problem import parse
from torch_ocl.tuning.records import FindDbWarning, Ranking, Record, Timing, body_to_json, device_key
from torch_ocl.tuning.task import Task
from torch_ocl.tuning.user_db import UserDb

FILES = Path(__file__).parent / "format1"
LINES = (FILES / "export.jsonl").read_text().splitlines()
STORED = [(json.loads(header)["device"], header, body) for header, body in zip(LINES[::2], LINES[1::2], strict=True)]


def reported(name):
    """What the driver reported of a device."""
    fields = next(fields for fields, _, _ in STORED if fields["name"].startswith(name))
    return {field: value for field, value in fields.items() if field not in ("ptx", "matrix_units")}


def as_described(name, target, isa):
    return targets.with_multiprocessors(
        targets.TARGETS[target].with_isa(Capabilities(**reported(name), target=target), isa)
    )


H100 = card(90, **reported("NVIDIA H100"))
# Each device as it is described today, and its ptx and matrix_units in format 1.
DEVICES = {
    "H100": (H100, 90, "wgmma"),
    "matrix_units=mma": (limits.apply(H100, [("matrix_units", "mma")]), 90, "mma"),
    "matrix_units=none": (limits.apply(H100, [("matrix_units", "none")]), 90, "none"),
    "ptx=86": (limits.apply(H100, [("ptx", 86)]), 86, "wgmma"),
    "ptx=0": (limits.apply(H100, [("ptx", 0)]), 0, "wgmma"),
    "PoCL": (Capabilities(**reported("pthread"), target="pocl"), 0, "none"),
    "Mesa": (Capabilities(**reported("llvmpipe"), target="mesa", multiprocessor_lanes=64), 0, "none"),
    "AMD": (as_described("gfx1100", "amd", 0), 0, "none"),
    "Intel": (as_described("Intel(R) Arc", "intel", 0), 0, "none"),
}


def stored_for(name):
    """The device, its two lines of the export, and today's key for the record."""
    device, *masks = DEVICES[name]
    ((header, body),) = (
        lines for old, *lines in STORED if [old["name"], old["ptx"], old["matrix_units"]] == [device.name, *masks]
    )
    return device, header, body, Record(device, json.loads(body)["problem"], json.loads(body)["precision"]).key


def format_1_rows(db):
    with closing(sqlite3.connect(db.path)) as connection:
        return [connection.execute(query).fetchall() for query in ("PRAGMA user_version", "SELECT * FROM records")]


@pytest.fixture
def db(tmp_path):
    (tmp_path / "find.sqlite").write_bytes(gzip.decompress((FILES / "find.sqlite.gz").read_bytes()))
    return UserDb(tmp_path / "find.sqlite")


@pytest.mark.parametrize("name", DEVICES)
def test_a_user_db_an_export_and_a_system_db_are_found(db, tmp_path, monkeypatch, name):
    device, header, body, key = stored_for(name)
    imported = UserDb(tmp_path / "imported.sqlite")
    assert imported.merge(archive.read(FILES / "export.jsonl")) == len(STORED)
    (tmp_path / "device.jsonl").write_text(f"{header}\n{body}\n")
    monkeypatch.setenv(system_db.VARIABLE, str(tmp_path))
    (written,) = archive.read(tmp_path / "device.jsonl")
    assert archive.compact(body_to_json(written)) == body
    for found in (db.get(key), imported.get(key), system_db.get(key)):
        assert (found.device, found.ranking) == (device, written.ranking)
        assert set(found.timings) >= set(written.timings)


@pytest.mark.parametrize("name, isa, units", [("AMD", 0x1100, "wmma_gfx11"), ("Intel", 1255, "xmx8")])
def test_records_are_found_for_a_card_whose_features_were_unknown(db, tmp_path, monkeypatch, name, isa, units):
    old, header, body, key = stored_for(name)
    device = replace(as_described(old.name, old.target, isa), matrix_units=units)
    (tmp_path / "device.jsonl").write_text(f"{header}\n{body}\n")
    monkeypatch.setenv(system_db.VARIABLE, str(tmp_path))
    for masked in (device, limits.apply(device, [("matrix_units", "none")])):
        today = Record(masked, key.problem, key.precision).key
        assert [archive.compact(body_to_json(found)) for found in (db.get(today), system_db.get(today))] == [body] * 2
    newer = Timing("mma", 1, "", 1e-6, 0)
    db.remember(Record(device, key.problem, key.precision, (newer,)))
    assert db.get(today).timings == (newer, *system_db.get(today).timings) and db.get(today).device == device


def test_records_that_now_share_a_key_are_joined(db):
    key = stored_for("ptx=0")[3]
    assert len(db.everything()) == len(db.recent()) == len(STORED) - 1
    assert db.get(key).ranking and Timing("thin", 1, "", None, 0) in db.get(key).timings


@pytest.mark.parametrize("name", ["H100", "PoCL"])
def test_immediate_mode_uses_it_and_writes_nothing(db, monkeypatch, name):
    device, _, body, key = stored_for(name)
    before, connect = db.path.read_bytes(), sqlite3.connect
    # File modes would not bind root.
    monkeypatch.setattr(sqlite3, "connect", lambda path, **kw: connect(f"{path.as_uri()}?mode=ro", uri=True, **kw))
    monkeypatch.setenv("PYTORCH_OCL_DB_DIR", str(db.path.parent))
    best = next(modes.immediate(Task(Builder(device), *parse(key.problem), None)))
    assert (best.source, best.time_ms) == ("user_db", json.loads(body)["timings"][0][3])
    with pytest.warns(FindDbWarning, match="cannot be written"):
        db.remember(replace(db.get(key), problem="another"))
    assert db.get(key) and db.path.read_bytes() == before


def test_two_releases_share_the_file(db):
    key, before = stored_for("H100")[3], format_1_rows(db)
    old, timings = db.get(key), (Timing("new", 1, "", 1e-6, 0),)
    db.remember(replace(old, timings=timings, ranking=Ranking(timings, (("new", 1),))))
    assert format_1_rows(db) == before
    with closing(sqlite3.connect(db.path)) as connection, connection:  # the older release times another solver
        connection.execute("""UPDATE records SET record = replace(record, '"tiles",', '"later",')""")
    assert db.get(key).ranking.timings == timings
    assert {timing.solver for timing in db.get(key).timings} > {"new", "later", "tiles"}


def test_a_new_file_suits_the_older_release_too(tmp_path):
    db = UserDb(tmp_path / "find.sqlite")
    db.remember(Record(H100, "problem", "native"))
    assert format_1_rows(db) == [[(1,)], []]


def test_deleting_reaches_format_1_and_spares_other_masks(db):
    db.delete([stored_for("ptx=0")[3], stored_for("H100")[3]])
    assert [name for name in DEVICES if not db.get(stored_for(name)[3])] == ["H100", "ptx=0"]


def test_a_damaged_file_keeps_both_formats(db):
    key = stored_for("H100")[3]
    db.remember(replace(db.get(key), ranking=Ranking((), ())))
    db.path.write_bytes(b"damage" + db.path.read_bytes()[6:])
    with pytest.warns(FindDbWarning, match="corrupt"):
        assert len(db.everything()) == len(STORED) - 1
    assert db.get(key).ranking == Ranking((), ())


def test_emulated_units_have_their_own_key_and_file():
    emulated = limits.apply(H100, [("emulate_units", "wgmma")])
    assert device_key(emulated) != device_key(H100)
    assert system_db.file_name(emulated) != system_db.file_name(H100)
