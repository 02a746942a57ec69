"""Builds the programs of real models with other GPUs' compilers, and fails where their code falls short."""

import argparse

from vendors import gpus, packages, report
from vendors.recording import FAMILIES, programs_for


def main() -> int:
    everything = (*gpus.PINNED, *gpus.MOVING)
    profiles = list(dict.fromkeys(profile for profile, _ in everything))
    parser = argparse.ArgumentParser("python -m vendors", description=__doc__)
    parser.add_argument("--pinned", action="store_true", help="leave out the compilers from Debian sid")
    parser.add_argument("--profile", action="append", choices=profiles, help="only this one; may be repeated")
    parser.add_argument("--family", action="append", choices=FAMILIES, help="only these kernels; may be repeated")
    parser.add_argument("--docs", action="store_true", help="rewrite the table in docs/hardware.md")
    options = parser.parse_args()
    if options.docs and (options.pinned or options.profile or options.family):
        parser.error("--docs needs every build")

    lines, faults = [], 0
    for profile, compiler in sorted(
        gpus.PINNED if options.pinned else everything, key=lambda pair: profiles.index(pair[0])
    ):
        if profile not in (options.profile or profiles):
            continue
        compiler.packages.install()
        programs = [program for program in programs_for(profile) if program.family in (options.family or FAMILIES)]
        built = list(zip(programs, compiler.build([program.source for program in programs]), strict=True))
        rows = report.rows(profile, compiler.version, built)
        lines += rows
        print(*rows, sep="\n", flush=True)
        for index, (program, build) in enumerate(built):
            if fault := gpus.fault(compiler, program.family, build):
                faults += 1
                path = packages.FOLDER / "faults" / f"{profile}-{index}.cl"
                path.parent.mkdir(exist_ok=True)
                path.write_text(program.source)
                print(f"  {program.name}: {fault} ({path})", flush=True)
    if options.docs:
        report.write(lines)
    print(f"{faults} builds fall short")
    return bool(faults)


if __name__ == "__main__":
    raise SystemExit(main())
