"""Installs the package outside the checkout. Only its dependencies are borrowed from this environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


def run(*command, folder):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ran = subprocess.run(list(map(str, command)), cwd=folder, env=variables, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, folder=folder)
    (built,) = folder.glob("torch_ocl-*-py3-none-any.whl")
    with zipfile.ZipFile(built) as archive:
        assert {"torch_ocl/py.typed", "torch_ocl/runtime/csrc/module.cpp"} <= set(archive.namelist())
    return built


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    repository = folder / "repository"
    shutil.copytree(ROOT / "src", repository / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test"]):
        run("git", *command, folder=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_from_an_install(source, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv, folder=tmp_path)
    python, packages = venv / "bin" / "python", next(venv.glob("lib/*/site-packages"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source(tmp_path), folder=tmp_path)
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    assert run(python, "-c", "import torch_ocl; print(torch_ocl.__file__)", folder=tmp_path).startswith(str(packages))
    result = json.loads(run(venv / "bin" / "torch-ocl", "demo", "--json", folder=tmp_path))
    assert result["accuracy"] >= 0.97 and result["fallbacks"] == []
