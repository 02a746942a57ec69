"""`torch-ocl db` and `torch-ocl tune`."""

import io
import json
import os
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from torch_ocl import conv
from torch_ocl.cli import main
from torch_ocl.tuning import archive, system_db
from torch_ocl.tuning.problem import parse


def test_export_clear_and_import(lab, capsys):
    conv.find(lab.problem)
    file = str(lab.folder / "export.jsonl")
    assert main(["db", "list"]) == 0
    assert "input=2x3x6x5" in capsys.readouterr().out
    assert main(["db", "export", file]) == main(["db", "clear", "--match", "nothing has this"]) == 0
    assert conv.stored(lab.problem)
    assert (main(["db", "clear"]), conv.stored(lab.problem)) == (0, None)
    assert main(["db", "import", file]) == 0
    capsys.readouterr()
    main(["db", "list", "--json"])
    (listed,) = json.loads(capsys.readouterr().out)
    assert [timing["solver"] for timing in listed["ranking"]] == ["fast", "middle", "slow"]


@pytest.mark.parametrize(
    "last_line, cause", [("{", "line 3"), ('{"problem":"x"}', "lacks 'timings'"), ('{"format":9}', "format is 9")]
)
def test_a_bad_file_imports_nothing(lab, capsys, last_line, cause):
    conv.find(lab.problem)
    file = lab.folder / "export.jsonl"
    main(["db", "export", str(file)])
    main(["db", "clear"])
    file.write_text(file.read_text() + last_line)
    capsys.readouterr()
    assert main(["db", "import", str(file)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and conv.stored(lab.problem) is None


def test_build_writes_a_system_db_and_resumes(lab, monkeypatch):
    (lab.folder / "problems").write_text(f"# a comment\n{lab.problem.geometry.key}\n")
    for _ in range(2):
        assert main(["db", "build", str(lab.folder / "problems")]) == 0
    assert (len(lab.timed), conv.stored(lab.problem)) == (3, None)
    monkeypatch.setenv("PYTORCH_OCL_SYSTEM_DB_DIR", str((lab.folder / "system").rename(lab.folder / "built")))
    assert [(solution.solver, solution.source) for solution in conv.solutions(lab.problem, count=1)] == [
        ("fast", "system_db")
    ]


def test_build_keeps_what_another_driver_measured(lab, monkeypatch):
    (lab.folder / "problems").write_text(lab.problem.geometry.key)
    assert main(["db", "build", str(lab.folder / "problems")]) == 0
    (file,) = (lab.folder / "system").iterdir()
    (built,) = archive.read(file)
    earlier = replace(built, device=replace(built.device, driver="An earlier driver"))
    archive.write(file, [earlier])
    assert main(["db", "build", str(lab.folder / "problems")]) == 0
    monkeypatch.setenv(system_db.VARIABLE, str((lab.folder / "system").rename(lab.folder / "built")))
    assert system_db.get(earlier.key) and system_db.get(built.key)


def test_tune_finds_what_a_script_meets(lab, capsys):
    script = lab.folder / "script.py"
    script.write_text(
        "import sys, torch\n"
        "ones = lambda *sizes: torch.ones(sizes, device='ocl')\n"
        "torch.conv2d(ones(2, 3, 6, 5), ones(4, 3, 3, 3), padding=int(sys.argv[2]))\n"
        "sys.exit(3)\n"
    )
    assert main(["tune", "--json", str(script), "--padding", "1"]) == 3
    (met,) = json.loads(capsys.readouterr().out.splitlines()[-1])["problems"]
    assert (met["solver"], met["source"], conv.stored(lab.problem)[0].solver) == ("fast", "measured", "fast")
    assert not os.environ.get("PYTORCH_OCL_FIND_MODE")


GEMM = "gemm batch=1 m=4 n=4 k=4 dtype=float32 a_along_k=1 b_along_k=1 is_ready=0"


@pytest.mark.parametrize(
    "save",
    [
        lambda key: f"\ufeff{key}\r\n",
        lambda key: f"\ufeff# one list\n\n\ufeff{key}  # and another\n",
        lambda key: "  " + key.replace(" ", "\t") + "\tprecision=HIGHEST",
        lambda key: key.replace(" ", "\xa0").replace("conv", "Conv").replace("last=0", "last=False"),
    ],
)
@pytest.mark.parametrize("is_piped", [False, True])
def test_build_reads_a_list_as_people_save_it(lab, monkeypatch, save, is_piped):
    key, file = lab.problem.geometry.key, lab.folder / "problems"
    file.write_bytes(save(key).encode())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(file.read_bytes()), "ascii"))
    assert main(["db", "build", "-" if is_piped else str(file)]) == 0
    (built,) = (lab.folder / "system").iterdir()
    assert [(record.problem, record.precision) for record in archive.read(built)] == [(key, "highest")]


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ("m=4", "m=-4", "m is -4; it must be at least 1"),
        ("batch=1", "batch=0", "batch is 0"),
        ("m=4", "m=4 m=8", "m is given twice"),
        ("m=4", "rows=4", "'rows=4' is not NAME=VALUE"),
        ("m=4", "", "it lacks m"),
        ("m=4", "m=4.5", "m cannot be '4.5'"),
        ("m=4", f"m={10**30}", "m cannot be"),
        ("m=4", f"m={10**15}", "larger than this device's memory"),
        ("is_ready=0", "is_ready=7", "is_ready cannot be '7'"),
        ("is_ready=0", "is_ready=0 precision=low", "precision is 'low'"),
        ("=float32 a", "=int32 a", "cannot time torch.int32"),
        ("=float32 a", "=nn a", "dtype cannot be 'nn'"),
        ("gemm", "matmul", "is not a problem"),
        pytest.param("gemm", "x" * 3_000_000, "a problem at most 1,000", id="3 MB"),
        ("input=2x3x6x5", "input=2x3x6", "all be 2-D"),
        ("input=2x3x6x5", "input=2x4x6x5", "do not fit groups=1"),
        ("output=2x4x6x5", "output=2x4x9x5", "its output is not of the size"),
        ("output=2x4x6x5", "output=1x4x6x5", "its output is not of the size"),
        ("stride=1x1", "stride=0x1", "must be at least 1"),
        ("padding=1x1", "padding=-1x1", "padding at least 0"),
        ("groups=1", "groups=0", "groups is 0"),
    ],
)
def test_a_bad_line_is_named_briefly_and_nothing_is_timed(lab, capsys, old, new, cause):
    key, file = lab.problem.geometry.key, lab.folder / "problems"
    file.write_text(f"{key}\n\n{(GEMM if old in GEMM else key).replace(old, new)}\n")
    assert main(["db", "build", str(file)]) == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert "problems, line 3: " in message and cause in message and len(message) < 400
    assert not lab.timed


def test_every_problem_that_can_be_posed_parses():
    draw = random.Random(0)
    keys = [record.problem for path in system_db.SHIPPED.glob("*.jsonl") for record in archive.read(path)]
    for _ in range(300):
        rank, groups = draw.randint(1, 3), draw.randint(1, 2)
        size, taps, stride, dilation, padding, extra = ([draw.randint(1, n) for _ in range(rank)] for n in (9, 3) * 3)
        channels = 2 if (transposed := draw.random() < 0.5) else 2 * groups
        arguments = (stride, [pad % 3 for pad in padding], dilation, groups, transposed, [pad - 1 for pad in extra])
        with suppress(ValueError):
            keys.append(conv.Problem((1, channels, *size), (2, 2, *taps), *arguments).geometry.key)
    assert len(keys) > 750
    assert [parse(key)[0].key for key in keys] == keys


@pytest.mark.parametrize(
    "action, data, cause",
    [
        ("import", b"[" * 100_000, "nested too deeply"),
        ("import", b'{"format":1,"device":' + b'{"a":' * 100_000, "nested too deeply"),
        ("import", b'{"format":"' + b"x" * 3_000_000 + b'"}', "is not of type int"),
        ("import", '{"format":1,"device":{}}\n'.encode("utf-16"), "not UTF-8"),
        ("build", GEMM.encode("utf-16"), "not UTF-8"),
    ],
    ids=["deep list", "deep object", "3 MB", "UTF-16 export", "UTF-16 list"],
)
def test_an_unreadable_file_gets_a_short_message(lab, capsys, action, data, cause):
    (lab.folder / "file").write_bytes(data)
    assert main(["db", action, str(lab.folder / "file")]) == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert cause in message and len(message) < 400


def test_an_export_that_an_editor_saved_again_imports(lab):
    conv.find(lab.problem)
    file = lab.folder / "export.jsonl"
    assert main(["db", "export", str(file)]) == main(["db", "clear"]) == 0
    file.write_text(f"\n{file.read_text()}\n", encoding="utf-8-sig", newline="\r\n")
    assert main(["db", "import", str(file)]) == 0
    assert [solution.solver for solution in conv.stored(lab.problem)] == ["fast", "middle", "slow"]
    assert archive.first_device(file) == archive.read(file)[0].device
