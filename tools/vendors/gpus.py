"""Which compilers build for each profile, and what we require of their code."""

from vendors.compilers import Build, Clang, Compiler, MaliMesa, Ocloc, RadeonMesa
from vendors.packages import ARM_MESA, CLANG, MESA, NEW_OCLOC, OCLOC

# Profiles with the compilers whose versions stay as they are.
PINNED: tuple[tuple[str, Compiler], ...] = (
    ("rx580", Clang(CLANG, "gfx803")),
    ("rx6700", Clang(CLANG, "gfx1031")),
    ("rx7900", Clang(CLANG, "gfx1100")),
    ("rx9070", Clang(CLANG, "gfx1201")),
    ("uhd620", Ocloc(OCLOC, "kbl")),
    ("iris-xe", Ocloc(OCLOC, "tgllp")),
    ("arc-a770", Ocloc(OCLOC, "dg2")),
)
MOVING: tuple[tuple[str, Compiler], ...] = (
    ("rx580", RadeonMesa(MESA, "polaris10")),
    ("iris-xe", Ocloc(NEW_OCLOC, "tgllp")),
    ("arc-a770", Ocloc(NEW_OCLOC, "dg2")),
    ("arc-b580", Ocloc(NEW_OCLOC, "bmg", register_bytes=64)),
    ("mali-g610", MaliMesa(ARM_MESA, "a867")),
)


def is_built(compiler: Compiler, family: str) -> bool:
    """Mali's compiler is emulated and slow, and its fake card aborts on a table of constants, such as `log` has."""
    return family in ("GEMM", "convolution") or not isinstance(compiler, MaliMesa)


def fault(compiler: Compiler, family: str, build: Build) -> str | None:
    if build.error:
        return build.error
    if family != "other" and (build.spills or build.scratch):
        return f"{build.spills} spills and {build.scratch} bytes of scratch"
    if isinstance(compiler, Ocloc) and family == "GEMM" and build.width < 16 and not build.has_matrix_instructions:
        return f"SIMD{build.width}"  # an Arc A770's matrix units take exactly 8 lanes
    if compiler.chip in ("gfx803", "polaris10") and family == "attention" and build.waves < 2:
        return "one wave for each SIMD"
    return None
