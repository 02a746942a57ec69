"""Each maker's compiler, and what it tells of a built kernel."""

import hashlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vendors import packages

BUILDS = packages.FOLDER / "builds"
_MATRIX_INSTRUCTION = re.compile(r"v_wmma|v_mfma|dpas")


@dataclass(frozen=True)
class Build:
    registers: int = 0  # of each work-item, in 32-bit words
    width: int = 0  # work-items that share an instruction
    waves: int = 0  # that fit in one SIMD; 0 where the compiler does not tell
    spills: int = 0  # registers, or bytes on Intel
    scratch: int = 0  # bytes of each work-item that lie in memory, or of each thread on Intel
    has_matrix_instructions: bool = False
    error: str = ""


@dataclass(frozen=True)
class Compiler:
    packages: packages.Packages
    chip: str
    options: tuple[str, ...] = ("-cl-std=CL1.2", "-w")

    @property
    def version(self) -> str:
        raise NotImplementedError

    def listing(self, source: str) -> str:
        """The machine code with the compiler's remarks, or its errors."""
        raise NotImplementedError

    def read(self, listing: str) -> Build:
        raise NotImplementedError

    def listings(self, sources: Sequence[str]) -> list[str]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(self.listing, sources))

    def build(self, sources: Sequence[str]) -> list[Build]:
        """Outcomes are kept on disk, so only changed sources are built again."""
        BUILDS.mkdir(exist_ok=True)
        identity = repr((self.version, self.chip, self.options, Path(__file__).read_text()))
        paths = {source: BUILDS / hashlib.sha256((identity + source).encode()).hexdigest() for source in sources}
        missing = [source for source, path in paths.items() if not path.exists()]
        for source, listing in zip(missing, self.listings(missing), strict=True):
            paths[source].write_text(json.dumps(asdict(self.read(listing))))
        return [Build(**json.loads(paths[source].read_text())) for source in sources]


@dataclass(frozen=True)
class Clang(Compiler):
    """With ROCm's device libraries. It is close to the compiler in AMD's driver, but not the same."""

    @property
    def version(self) -> str:
        return _run([self.packages.root / "bin/clang", "--version"]).partition(" (")[0].replace(" version", "")

    def listing(self, source: str) -> str:
        root = self.packages.root
        target = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={self.chip}"]
        target.append(f"--rocm-device-lib-path={root}/lib/amdgcn/bitcode")
        return _run([root / "bin/clang", "-x", "cl", *self.options, "-O3", *target, "-S", "-o", "-", "-"], input=source)

    def read(self, listing: str) -> Build:
        if ".vgpr_count" not in listing:
            return _failure(listing)
        return Build(
            registers=_number(r"\.vgpr_count: +", listing),
            width=_number(r"\.wavefront_size: +", listing),
            waves=_number("Occupancy: ", listing),
            spills=_number(r"\.vgpr_spill_count: +", listing),
            scratch=_number("ScratchSize: ", listing),
            has_matrix_instructions=bool(_MATRIX_INSTRUCTION.search(listing)),
        )


@dataclass(frozen=True)
class Ocloc(Compiler):
    """The compiler of Intel's driver."""

    packages: packages.Debian
    register_bytes: int = 32

    @property
    def version(self) -> str:
        return "ocloc " + self.packages.version

    @property
    def _command(self) -> list[str]:
        return self.packages.command(next(self.packages.root.glob("usr/bin/ocloc*")))

    def listing(self, source: str, with_code: bool = False) -> str:
        """The binary's own description. Disassembling takes a second build, in the compiler's usual format."""
        with tempfile.TemporaryDirectory() as name:
            folder, device = Path(name), ["-device", self.chip]
            (folder / "kernel.cl").write_text(source)
            command = [*self._command, "compile", "-file", "kernel.cl", *device, "-options", " ".join(self.options)]
            listing = _run([*command, "--format", "zebin"], cwd=folder)
            for binary in list(folder.glob("*.bin")):
                listing += "".join(re.findall(r"\nkernels:\n[ -~\n]*", binary.read_text("latin-1")))
                if with_code:
                    self._name_disassembler()
                    _run(command, cwd=folder)
                    _run([*self._command, "disasm", "-file", binary, *device, "-dump", "code"], cwd=folder)
            return listing + "".join(path.read_text() for path in folder.glob("code/*.asm"))

    def _name_disassembler(self) -> None:
        """An older ocloc loads it by a name that only the development package has."""
        library = max(self.packages.libraries.glob("libiga64.so.*"))
        with suppress(FileExistsError):
            library.with_name("libiga64.so").symlink_to(library.name)

    def read(self, listing: str) -> Build:
        listing = listing.partition("Intel_Symbol_Table_Void_Program\n")[0]  # a kernel that an annotation brings
        width = _number("simd_size: +", listing)
        if not width:
            return _failure(listing)
        buffers = re.findall(r"usage: +(\w+)\n +size: +(\d+)", listing)
        return Build(
            registers=_number("grf_count: +", listing) * self.register_bytes // 4 // width,
            width=width,
            spills=sum(int(size) for usage, size in buffers if usage != "private_space"),
            scratch=sum(int(size) for _, size in buffers),
            has_matrix_instructions=bool(_MATRIX_INSTRUCTION.search(listing)),
        )


@dataclass(frozen=True)
class Mesa(Compiler):
    """The whole driver, on a fake card."""

    packages: packages.Debian

    @property
    def version(self) -> str:
        return "Mesa " + self.packages.version

    @property
    def card(self) -> tuple[str, dict[str, str]]:
        """The library that fakes it, and the environment that selects it and prints the compiler's figures."""
        raise NotImplementedError

    def listing(self, source: str) -> str:
        return self.listings([source])[0]

    def listings(self, sources: Sequence[str]) -> list[str]:
        """One process builds them all, since the driver is slow to start. After a crash, another goes on."""
        root, (shim, variables) = self.packages.root, self.card
        headers = next(root.glob("usr/lib/llvm-*/lib/clang/*/include"))
        command = self.packages.command(root / "usr/bin/python3", preload=f"lib{shim}_noop_drm_shim.so")
        command += [str(Path(__file__).with_name("mesa_process.py")), " ".join((*self.options, f"-I{headers}"))]
        variables |= {"OCL_ICD_VENDORS": "libRusticlOpenCL.so.1", "MESA_SHADER_CACHE_DISABLE": "1"}
        variables |= {"PYTHONHOME": str(root / "usr")}
        listings: list[str] = []
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, f"{index}.cl") for index in range(len(sources))]
            for file, source in zip(files, sources, strict=True):
                file.write_text(source)
            while len(listings) < len(sources):
                start, *outputs = _run([*command, *files[len(listings) :]], cwd=root, env=variables).split("\nBEGIN\n")
                if not outputs:
                    raise RuntimeError(f"Mesa did not start: {start[-1000:]}")
                listings += outputs
        return listings


class RadeonMesa(Mesa):
    @property
    def card(self) -> tuple[str, dict[str, str]]:
        return "amdgpu", {"RUSTICL_ENABLE": "radeonsi", "AMDGPU_GPU_ID": self.chip, "AMD_DEBUG": "cs,stats,asm"}

    def read(self, listing: str) -> Build:
        if "Private bytes" not in listing:
            return _failure(listing)
        return Build(
            registers=_number("\nVGPRS: ", listing),
            width=_number(r"\(CS, W", listing),
            waves=min(map(int, re.findall(r"\nMax Waves: (\d+)", listing))),
            spills=_number("\nSpilled VGPRs: ", listing),
            scratch=_number("Private bytes: ", listing),
        )


class MaliMesa(Mesa):
    @property
    def card(self) -> tuple[str, dict[str, str]]:
        return "panfrost", {"RUSTICL_ENABLE": "panfrost", "PAN_GPU_ID": self.chip, "BIFROST_MESA_DEBUG": "shaderdb"}

    def read(self, listing: str) -> Build:
        figures = re.findall(r"(\d+):\d+ spills:fills.* (\d+) registers used", listing)
        if "Private bytes" not in listing or not figures:
            return _failure(listing)
        spills, registers = (max(map(int, column)) for column in zip(*figures, strict=True))
        return Build(registers=registers, width=16, spills=spills, scratch=_number("Private bytes: ", listing))


def _run(command: Sequence[str | Path], **options: Any) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    return str(done.stdout)


def _number(label: str, listing: str) -> int:
    """The largest, since Mesa builds a kernel in two variants."""
    return max(map(int, re.findall(label + r"(\d+)", listing)), default=0)


def _failure(listing: str) -> Build:
    lines = [line for line in listing.splitlines() if line.strip() and line != "END"] or ["the compiler crashed"]
    return Build(error=next((line for line in lines if "error" in line.lower()), lines[-1])[:300])
