import json
import signal
import subprocess
import sys
import tempfile

import pytest

from torch_ocl.cli import main
from torch_ocl.plan import planner
from torch_ocl.runtime import settings

pytestmark = pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")

FALLS_BACK = 'import sys, torch\nx = torch.eye(2).to("ocl")\ntorch.linalg.eig(x)\n'


@pytest.fixture
def run(tmp_path, capsys):
    def run_source(source, *flags, arguments=()):
        script = tmp_path / "[bold]train.py"
        script.write_text(source)
        status = main(["run", *flags, str(script), *arguments])
        return status, *capsys.readouterr()

    return run_source


def test_run_passes_arguments_through_and_reports(run, tmp_path):
    (tmp_path / "beside_the_script.py").write_text("")
    argv = sys.argv
    source = FALLS_BACK + "import beside_the_script\nprint(__name__, sys.argv[1:])"
    status, out, _ = run(source, arguments=["--", "--verify", "-h", "a b"])
    assert status == 0
    assert out.startswith("__main__ ['--', '--verify', '-h', 'a b']\n")
    assert "aten::linalg_eig" in out and "[bold]train.py:3" in out
    assert sys.argv is argv


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("sys.exit(7)", 7, ""),
        ("sys.exit()", 0, ""),
        ("sys.exit('no data')", 1, "no data"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
    ],
)
def test_run_keeps_the_exit_status_and_reports_after_a_crash(run, ending, status, message):
    actual, out, err = run(FALLS_BACK + ending)
    assert actual == status
    assert "aten::linalg_eig" in out and message in err and "runpy" not in err


@pytest.mark.parametrize(
    ("ending", "flags", "status"),
    [
        ("import ctypes\nctypes.string_at(0)", [], -signal.SIGSEGV),
        pytest.param("import os\nos._exit(3)", ["--json"], 3, marks=pytest.mark.slow),
    ],
)
def test_run_reports_after_the_process_dies(tmp_path, ending, flags, status):
    (tmp_path / "train.py").write_text(FALLS_BACK + ending)
    command = [sys.executable, "-m", "torch_ocl", "run", *flags, tmp_path / "train.py"]
    died = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert died.returncode == status
    assert "aten::linalg_eig" in died.stdout and "train.py:3" in died.stdout
    assert json.loads(died.stdout)["status"] is None if flags else "The script died" in died.stdout


def test_run_reports_once_after_an_ordinary_end(tmp_path, capfd):
    (tmp_path / "train.py").write_text(FALLS_BACK)
    assert main(["run", str(tmp_path / "train.py")]) == 0
    assert capfd.readouterr().out.count("fell back") == 1


def test_run_profiles_a_scripts_threads_into_json_and_a_trace(run, tmp_path):
    source = FALLS_BACK + "import threading\nthreading.Timer(0.05, lambda: x + x).start()\nprint(end='no newline')"
    _, out, _ = run(source, "--json", "--trace", str(tmp_path / "trace.json"))
    summary = json.loads(out.splitlines()[-1])
    assert [(row["op"], row["calls"]) for row in summary["fallbacks"]] == [("aten::linalg_eig", 1)]
    assert (summary["ops"][0]["name"], summary["ops"][0]["launches"]) == ("aten::add.Tensor", 1)
    assert "aten::add.Tensor" in (tmp_path / "trace.json").read_text()
    assert settings.current().included_keys == 0


def test_run_verify_stops_at_a_wrong_op(run, override, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    override("neg")
    planner("neg")(lambda p, self: self)
    assert run(FALLS_BACK + "-x")[0] == 0
    status, _, err = run(FALLS_BACK + "-x", "--verify")
    assert status == 1 and "MismatchError: aten::neg" in err and "train.py:4" in err


def test_run_as_cuda(run):
    status, out, err = run("import torch\nprint(torch.ones(1).cuda().is_ocl)", "--as-cuda")
    assert (status, out.split()[0]) == (0, "True"), err


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["run", "absent.py"], "no script"),
        (["run", "--trace", "absent/t", __file__], "trace"),
        (["ops", "admm"], "addmm"),
    ],
)
def test_bad_usage_is_one_line(argv, message, capsys):
    assert main(argv) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_ops_lists_every_route_with_totals(capsys):
    assert main(["ops", "--json"]) == 0
    listing = json.loads(capsys.readouterr().out)
    routes = {row["op"]: row["route"] for row in listing["ops"]}
    assert (routes["aten::add_.Tensor"], routes["aten::linalg_eig"]) == ("kernel", "explicit fallback")
    assert sum(listing["totals"].values()) == len(routes)


def test_ops_explains_one_op(capsys):
    assert main(["ops", "linalg_eig"]) == 0
    assert "LAPACK" in capsys.readouterr().out
