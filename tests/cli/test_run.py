"""`torch-ocl run -m`, and how "cuda" comes to mean "ocl" in other processes."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import torch_ocl_autoload
from torch_ocl.cli import main
from torch_ocl.frontend import as_cuda

SPAWNS = """
import torch

def train(rank):
    print("child", torch.ones(1).cuda().device, torch.cuda.is_available(), flush=True)

if __name__ == "__main__":
    print("parent", torch.empty(1, device="cuda").device, flush=True)
    torch.multiprocessing.spawn(train)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder. It holds the project's entry points, for where the package is not installed."""
    groups = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["entry-points"]
    (info := tmp_path / "torch_ocl-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: torch-ocl\nVersion: 0\n")
    lines = [f"{name} = {target}" for name, target in groups["torch.backends"].items()]
    (info / "entry_points.txt").write_text("\n".join(["[torch.backends]", *lines]))
    for path in (Path(torch_ocl_autoload.__file__).parent, tmp_path):
        monkeypatch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "spawns.py").write_text(SPAWNS)
    return tmp_path


def python(*arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("command", ["run", "tune"])
def test_a_module_runs_as_under_python(folder, capsys, command):
    (package := folder / f"to_{command}").mkdir()
    (package / "__init__.py").write_text("name = 'relative'")
    (package / "__main__.py").write_text("import sys\nfrom . import name\nprint(__name__, name, sys.argv)\nsys.exit(3)")
    assert main([command, "-m", package.name, "-m", "--json"]) == 3
    assert capsys.readouterr().out.startswith(f"__main__ relative {[str(package / '__main__.py'), '-m', '--json']}\n")


@pytest.mark.parametrize("module", ["absent", "absent.inner", "json.absent", "spawns.py", ".relative", "email"])
def test_a_module_that_cannot_run_is_bad_usage(folder, capsys, module):
    assert main(["run", "-m", module]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_modules_own_import_error_is_its_failure(folder, capsys):
    (folder / "lacking.py").write_text("import absent")
    assert main(["run", "-m", "lacking"]) == 1
    assert 'lacking.py", line 1' in capsys.readouterr().err


def test_as_cuda_reaches_children(folder, capfd):
    (folder / "starts.py").write_text("import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])")
    (folder / "child.py").write_text("import torch\nprint(torch.empty(1, device='cuda').device)")
    assert main(["run", "--as-cuda", "starts.py"]) == 0
    assert capfd.readouterr().out.startswith("ocl:0\n")
    assert as_cuda.VARIABLE not in os.environ and not as_cuda.is_active()


@pytest.mark.slow
@pytest.mark.parametrize(
    "command, variables",
    [
        pytest.param(["spawns.py"], {as_cuda.VARIABLE: "1"}, marks=pytest.mark.libraries),
        (["-m", "torch_ocl", "run", "--as-cuda", "-m", "spawns"], {as_cuda.VARIABLE: "on"}),
    ],
    ids=["torch first", "torch_ocl first"],
)
def test_the_variable_serves_a_script_and_its_spawned_children(folder, command, variables):
    ran = python(*command, **variables)
    assert ran.stdout.startswith("parent ocl:0\nchild ocl:0 True\n"), ran.stderr


@pytest.mark.parametrize("value", [None, "", "0", " Off ", "false", "no"])
def test_without_the_variable_nothing_is_imported(monkeypatch, value):
    if value is not None:
        monkeypatch.setenv(as_cuda.VARIABLE, value)
    monkeypatch.delitem(sys.modules, "torch_ocl")
    torch_ocl_autoload.load()
    assert "torch_ocl" not in sys.modules


def test_a_bad_value_names_the_variable(monkeypatch):
    monkeypatch.setenv(as_cuda.VARIABLE, "gpu")
    with pytest.raises(ValueError, match="PYTORCH_OCL_AS_CUDA is 'gpu'; the choices are"):
        as_cuda.read_environment()


@pytest.mark.slow
def test_the_core_builds_while_torch_is_being_imported(folder):
    variables = {as_cuda.VARIABLE: "1", "PYTORCH_OCL_CACHE_DIR": str(folder / "cache")}
    ran = python("-c", "import torch; print(torch.empty(1, device='cuda').device)", **variables)
    assert ran.stdout == "ocl:0\n", ran.stderr
