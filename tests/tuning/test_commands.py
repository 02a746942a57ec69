"""`torch-ocl db` and `torch-ocl tune`."""

import json
import os

import pytest

from torch_ocl import conv
from torch_ocl.cli import main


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
    assert [each["solver"] for each in listed["ranking"]] == ["fast", "middle", "slow"]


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
    assert [(each.solver, each.source) for each in conv.solutions(lab.problem, count=1)] == [("fast", "system_db")]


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
