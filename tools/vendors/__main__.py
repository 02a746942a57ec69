"""Builds the programs of real models with other GPUs' compilers, and fails where their code falls short."""

import argparse
from dataclasses import replace

from torch_ocl.runtime.programs import build_options
from torch_ocl.runtime.templates import render_built_ins
from torch_ocl.targets.profiles import profiles
from vendors import gpus, packages, report
from vendors.compilers import Build, Compiler
from vendors.recording import FAMILIES, Program, programs_for


def build(profile: str, compiler: Compiler, programs: list[Program]) -> list[Build]:
    """As the runtime does: with its options, and with our built-ins where the driver's do not link."""
    device = profiles()[profile].capabilities
    compiler = replace(compiler, options=tuple(build_options(device)))
    builds = compiler.build([program.source for program in programs])
    unlinked = [index for index, outcome in enumerate(builds) if "not fully linked" in outcome.error]
    mended = compiler.build([render_built_ins(device.fp64) + programs[index].source for index in unlinked])
    for index, outcome in zip(unlinked, mended, strict=True):
        builds[index] = outcome
    return builds


def count_faults(profile: str, compiler: Compiler, built: list[tuple[Program, Build]]) -> int:
    """Prints each, and saves its source."""
    faults = [
        (program, fault) for program, outcome in built if (fault := gpus.fault(compiler, program.family, outcome))
    ]
    for index, (program, fault) in enumerate(faults):
        path = packages.FOLDER / "faults" / f"{profile}-{compiler.packages.name}-{index}.cl"
        path.parent.mkdir(exist_ok=True)
        path.write_text(program.source)
        print(f"  {program.name}: {fault} ({path})", flush=True)
    return len(faults)


def main() -> int:
    parser = argparse.ArgumentParser("python -m vendors", description=__doc__)
    parser.add_argument("--pinned", action="store_true", help="leave out the compilers from Debian sid")
    parser.add_argument("--profile", action="append", choices=profiles(), help="only this one; may be repeated")
    parser.add_argument("--family", action="append", choices=FAMILIES, help="only these kernels; may be repeated")
    parser.add_argument("--docs", action="store_true", help="rewrite the table in docs/hardware.md")
    options = parser.parse_args()
    if options.docs and (options.pinned or options.profile or options.family):
        parser.error("--docs needs every build")

    pairs = gpus.PINNED if options.pinned else (*gpus.PINNED, *gpus.MOVING)
    lines, faults = [], 0
    for profile in options.profile or [name for name in profiles() if not options.pinned or name in dict(pairs)]:
        programs = [program for program in programs_for(profile) if program.family in (options.family or FAMILIES)]
        print(f"{profile}: {len(programs)} programs", flush=True)
        for compiler in (compiler for name, compiler in pairs if name == profile):
            compiler.packages.install()
            chosen = [program for program in programs if gpus.is_built(compiler, program.family)]
            built = list(zip(chosen, build(profile, compiler, chosen), strict=True))
            rows = report.rows(profile, compiler.version, built)
            print(*rows, sep="\n", flush=True)
            lines += rows
            faults += count_faults(profile, compiler, built)
    if options.docs:
        report.write(lines)
    print(f"{faults} builds fall short")
    return bool(faults)


if __name__ == "__main__":
    raise SystemExit(main())
