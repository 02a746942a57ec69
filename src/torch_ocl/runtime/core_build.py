"""Builds the native core on first import, once for each torch build and version of its source."""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from types import ModuleType

import torch

from torch_ocl.runtime import system
from torch_ocl.runtime.environment import cache_folder

NAME = "torch_ocl_core"
SOURCES = Path(__file__).parent / "csrc"

# In a process of its own, because cpp_extension also imports what it builds, from a folder that is about to go.
_BUILD_SCRIPT = """
import sys
from torch.utils.cpp_extension import load
name, source, folder, *flags = sys.argv[1:]
load(name, [source], extra_cflags=flags, build_directory=folder, with_cuda=False)
"""


def load_core() -> ModuleType:
    library = cache_folder() / "core" / f"{_fingerprint()}{system.LIBRARY_SUFFIX}"
    if not library.exists():
        _build_once(library)
    return _import(library)


def _fingerprint() -> str:
    identity = (torch.__version__, torch.version.git_version, sysconfig.get_config_var("EXT_SUFFIX"))
    digest = hashlib.sha256(repr((identity, system.COMPILER_FLAGS)).encode())
    for source in sorted(SOURCES.iterdir()):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]


def _import(library: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(NAME, library)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _build_once(library: Path) -> None:
    from filelock import FileLock  # slow to import, and needed only here

    library.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    print(
        "torch-ocl: building its core for this version of PyTorch, once (about a minute)", file=sys.stderr, flush=True
    )
    with FileLock(library.with_suffix(".lock")):
        if library.exists():
            return
        with tempfile.TemporaryDirectory(dir=library.parent, ignore_cleanup_errors=True) as folder:
            _compile(Path(folder), library.with_suffix(".log"))
            (Path(folder) / f"{NAME}{system.LIBRARY_SUFFIX}").replace(library)


def _compile(folder: Path, log_file: Path) -> None:
    compiler = os.environ.get("CXX", system.COMPILER)
    if not shutil.which(compiler.split()[0]):
        raise ImportError(f"torch-ocl needs a C++ compiler once, and {compiler!r} is missing. {system.GET_COMPILER}")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])  # for the venv's ninja
    command = [sys.executable, "-c", _BUILD_SCRIPT, NAME, str(SOURCES / "module.cpp"), str(folder)]
    built = subprocess.run(
        command + system.COMPILER_FLAGS,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if built.returncode != 0:
        output = built.stdout + built.stderr
        log_file.write_text(output, encoding="utf-8")
        cause = next((line for line in output.splitlines() if "error:" in line), "the compiler failed")
        raise ImportError(
            f"torch-ocl could not build its core: {cause[:300]}\n{system.GET_COMPILER} The whole log is {log_file}"
        )
