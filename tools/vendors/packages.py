"""Unpacks compilers into .vendors/, without installing anything on the system. It needs Debian 12's apt."""

import functools
import gzip
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parents[2] / ".vendors"
_HOST_SUITE = "bookworm"
_TRIPLETS = {"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}


@dataclass(frozen=True)
class Packages:
    name: str
    packages: tuple[str, ...]

    @property
    def root(self) -> Path:
        return FOLDER / self.name

    @property
    def is_installed(self) -> bool:
        return (self.root / ".ready").exists()

    def install(self) -> None:
        if not self.is_installed:
            print(f"installing {' '.join(self.packages)} into {self.root}", flush=True)
            shutil.rmtree(self.root, ignore_errors=True)
            FOLDER.mkdir(exist_ok=True)
            self._fill()
            (self.root / ".ready").touch()

    def _fill(self) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Conda(Packages):
    def _fill(self) -> None:
        command = ["micromamba", "create", "-q", "-y", "-p", self.root, "-c", "conda-forge", *self.packages]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


@dataclass(frozen=True)
class Debian(Packages):
    """With all that they depend on, the C library too, so that any suite's programs run on this system."""

    suite: str = _HOST_SUITE
    architecture: str = "amd64"

    @property
    def libraries(self) -> Path:
        return self.root / "usr/lib" / _TRIPLETS[self.architecture]

    @property
    def version(self) -> str:
        """Of the first package."""
        with gzip.open(self.root / "usr/share/doc" / self.packages[0] / "changelog.Debian.gz", "rt") as changes:
            return re.split(r"[(-]", changes.readline().partition(" ")[2])[1]

    def command(self, program: Path, preload: str | None = None) -> list[str]:
        """Runs a program with this folder's libraries, and under QEMU if it is for Arm."""
        loader = next(self.root.glob(f"**/{_TRIPLETS[self.architecture]}/ld-linux-*"))
        emulator = [] if self.architecture == "amd64" else [QEMU.root / "usr/bin/qemu-aarch64-static"]
        path = f"{self.libraries}:{self.root}/usr/lib:{loader.parent}"
        options = ["--library-path", path] + (["--preload", preload] if preload else [])
        return [str(word) for word in (*emulator, loader, *options, program)]

    def _fill(self) -> None:
        if self.architecture != "amd64":
            QEMU.install()
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for part in ("lists", "archives"):
                (folder / part / "partial").mkdir(parents=True)
            (folder / "status").touch()
            (folder / "sources.list").write_text(f"deb {_mirror()} {self.suite} main\n")
            settings = {
                "Dir::Etc::SourceList": folder / "sources.list",
                "Dir::Etc::SourceParts": "-",
                "Dir::State::Lists": folder / "lists",
                "Dir::State::Status": folder / "status",
                "Dir::Cache": folder,
                "APT::Architecture": self.architecture,
                "APT::Architectures": self.architecture,
                "APT::Sandbox::User": "root",  # apt's own user cannot read a temporary folder
                "Debug::NoLocking": "true",
            }
            apt = ["apt-get", "-qq", "-y", *(f"-o{setting}={value}" for setting, value in settings.items())]
            subprocess.run([*apt, "update"], check=True)
            subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *self.packages], check=True)
            for package in sorted(folder.glob("archives/*.deb")):
                subprocess.run(["dpkg", "-x", package, self.root], check=True)


class MesaPackages(Debian):
    def _fill(self) -> None:
        """Mesa has libclc's path built in. A relative one of the same length finds it from `root`."""
        super()._fill()
        driver = (self.libraries / "libRusticlOpenCL.so.1").resolve()
        driver.write_bytes(driver.read_bytes().replace(b"/usr/lib/clc/", b"usr/lib/clc//"))


@functools.cache
def _mirror() -> str:
    """The one from which this system gets its own packages."""
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", f"Release: {_HOST_SUITE}"]
    found = subprocess.check_output(query, text=True).split() if shutil.which("apt-get") else []
    if not found:
        raise SystemExit("Intel's and Mesa's compilers come from Debian's packages, so this needs Debian 12.")
    return found[0]


CLANG = Conda("clang", ("clang=19.1.7", "lld=19.1.7", "llvm-tools=19.1.7", "rocm-device-libs=6.4.3"))
OCLOC = Debian("ocloc", ("intel-opencl-icd",))
QEMU = Debian("qemu", ("qemu-user-static",))

# Their versions move, so CI does not use them.
_MESA = ("mesa-opencl-icd", "mesa-drm-shim", "ocl-icd-libopencl1", "python3")
NEW_OCLOC = Debian("new-ocloc", ("intel-ocloc", "libigc2", "libigdfcl2"), "sid")
MESA = MesaPackages("mesa", _MESA, "sid")
ARM_MESA = MesaPackages("arm-mesa", _MESA, "sid", "arm64")
