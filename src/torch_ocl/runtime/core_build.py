"""Builds the native core on first import, once for each torch build and version of its source."""

import errno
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

from torch_ocl.runtime import cache, eviction, system

NAME = "torch_ocl_core"
SOURCES = Path(__file__).parent / "csrc"
# Some of PyTorch's classes have more fields in a debug build.
_FLAGS = system.COMPILER_FLAGS + ([] if torch.version.debug else ["-DNDEBUG"])
if torch.distributed.is_available():
    _FLAGS.append("-DOCL_DISTRIBUTED")
# Kineto's classes are not marked for export, so only Linux's linker is known to find them.
if sys.platform == "linux" and torch.__version__ >= "2.13" and torch.autograd.kineto_available():
    _FLAGS += ["-DOCL_KINETO", "-DKINETO_NAMESPACE=libkineto", "-DFMT_HEADER_ONLY"]

# In a process of its own, because cpp_extension also imports what it builds, from a folder that is about to go.
_BUILD_SCRIPT = """
import os, shlex, sys
from torch.utils import cpp_extension
name, source, folder, *flags = sys.argv[1:]
if sys.platform != "win32":  # elsewhere it leaves this path unquoted in the linker's command
    cpp_extension.TORCH_LIB_PATH = shlex.quote(cpp_extension.TORCH_LIB_PATH)
headers = [os.path.join(path, "kineto") for path in cpp_extension.include_paths()[:1]]
cpp_extension.load(name, [source], flags, extra_include_paths=headers, build_directory=folder, with_cuda=False)
"""


def load_core() -> ModuleType:
    spec = importlib.util.spec_from_file_location(NAME, built_library())
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def built_library() -> Path:
    name = fingerprint() + system.LIBRARY_SUFFIX
    for folder in cache.folders("core"):
        try:
            if not _is_intact(folder / name):
                _build_once(folder / name)
                eviction.trim_cores(keep=folder / name)
            cache.mark_used((folder / name).with_suffix(".sha256"))
            return folder / name
        except OSError as error:
            cache.warn_unusable(folder, error)
    raise ImportError(f"torch-ocl has nowhere to build its core. Set {cache.VARIABLE} to a folder with free space.")


def fingerprint() -> str:
    # Two builds of PyTorch, such as pip's and conda's, can share a version but not their libraries' sizes.
    libraries = sorted((Path(torch.__file__).parent / "lib").glob("*torch_*"))
    pytorch = (torch.__version__, torch.version.git_version, [file.stat().st_size for file in libraries])
    digest = hashlib.sha256(repr((pytorch, sysconfig.get_config_var("EXT_SUFFIX"), _FLAGS)).encode())
    for source in sorted(SOURCES.iterdir()):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]


def _is_intact(library: Path) -> bool:
    """Loading a truncated library would crash the process."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _checksum(library)
    except OSError:
        return False


def _checksum(library: Path) -> bytes:
    return hashlib.sha256(library.read_bytes()).hexdigest().encode()


def _build_once(library: Path) -> None:
    from filelock import FileLock, Timeout  # slow to import, and needed only here

    lock = FileLock(library.with_suffix(".lock"))  # the system releases it if its holder dies
    try:
        lock.acquire(blocking=False)
    except Timeout:
        _announce("waiting for another process to build its core")
        lock.acquire()
    try:
        if not _is_intact(library):
            _build(library)
    finally:
        lock.release()


def _build(library: Path) -> None:
    prefix = f"{library.stem}-"
    for abandoned in library.parent.glob(f"{prefix}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=library.parent, ignore_cleanup_errors=True) as folder:
        _compile(Path(folder), library.with_suffix(".log"))
        built = Path(folder) / f"{NAME}{system.LIBRARY_SUFFIX}"
        library.with_suffix(".sha256").write_bytes(_checksum(built))
        built.replace(library)


def _compile(folder: Path, log_file: Path) -> None:
    compiler = os.environ.get("CXX", "").strip() or system.COMPILER
    if not shutil.which(compiler) and not shutil.which(compiler.split()[0]):
        raise ImportError(f"torch-ocl needs a C++ compiler once, and {compiler!r} is missing. {system.GET_COMPILER}")
    _announce("building its core for this version of PyTorch, once (a minute or two)")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])  # for the venv's ninja
    command = [sys.executable, "-c", _BUILD_SCRIPT, NAME, str(SOURCES / "module.cpp"), str(folder)]
    built = subprocess.run(
        command + _FLAGS,
        # Autoloading us would wait for this very build.
        env=os.environ | {"PATH": path, "CXX": compiler, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if built.returncode == 0:
        return
    output = built.stdout + built.stderr
    for code in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(code) in output:
            raise OSError(code, os.strerror(code))
    log_file.write_text(output, encoding="utf-8")
    lines = output.splitlines() or ["the compiler failed"]
    cause = next((line for line in lines if "error:" in line or "error C" in line), lines[-1])
    raise ImportError(
        f"torch-ocl could not build its core: {cause[-300:]}\n{system.GET_COMPILER} The whole log is {log_file}"
    )


def _announce(activity: str) -> None:
    print(f"torch-ocl: {activity}", file=sys.stderr, flush=True)
