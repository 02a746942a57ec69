"""Each unit's kernels get its instructions and do not spill, with the compilers that `make vendors` installs."""

import re
from dataclasses import replace

import pytest
from targets.unit_programs import DEVICES, FORMS, attentions, convolutions, products
from vendors import packages
from vendors.compilers import Clang, Ocloc

from torch_ocl.runtime import features
from torch_ocl.runtime.programs import build_options
from torch_ocl.runtime.templates import render

COMPILERS = {
    "gfx1100": ("wmma_gfx11", Clang(packages.CLANG, "gfx1100"), "v_wmma_f32_16x16x16_bf16"),
    "gfx1201": ("wmma_gfx12", Clang(packages.CLANG, "gfx1201"), "v_wmma_f32_16x16x16_bf16"),
    "gfx90a": ("mfma", Clang(packages.CLANG, "gfx90a"), "v_mfma_f32_16x16x16bf16_1k"),
    "dg2": ("xmx8", Ocloc(packages.OCLOC, "dg2"), "dpas.8x8"),
    "dg2-new": ("xmx8", Ocloc(packages.NEW_OCLOC, "dg2"), "dpas.8x8"),
    "bmg": ("xmx16", Ocloc(packages.NEW_OCLOC, "bmg", register_bytes=64), "dpas.8x8"),
}


@pytest.fixture(params=COMPILERS)
def chip(request):
    unit, compiler, instruction = COMPILERS[request.param]
    if not compiler.packages.is_installed:
        pytest.skip("this compiler is not installed")
    device = DEVICES[unit]
    return (
        device,
        replace(compiler, options=tuple(build_options(device))),
        instruction,
    )


def test_a_product_has_the_instruction_and_wide_loads(chip):
    device, compiler, instruction = chip
    source = products(device, "bf16", [(True, True)])["gemm (True, True) bf16 128 128 0 0"]
    if isinstance(compiler, Ocloc):
        code = compiler.listing(source, with_code=True)
        assert instruction in code and re.search(r"load.slm.d32x\d+t|oword block read", code)
    else:
        code = compiler.listing(source)
        assert instruction in code and "ds_load_u16" not in code and "ds_read_u16" not in code
    assert not compiler.read(code).scratch


def test_shuffles_atomics_and_dots_are_single_instructions(chip):
    device, compiler, _ = chip
    source = render(features.program(device))
    if isinstance(compiler, Ocloc):
        code, patterns = compiler.listing(source, with_code=True), [r"atomic_fadd|float.* add"]
    else:
        code, patterns = (
            compiler.listing(source),
            ["ds_bpermute_b32", "global_atomic_add_f32", "v_dot2(c|acc)?_f32_f16"],
        )
    assert all(re.search(pattern, code) for pattern in patterns) and not re.search("cmpswap|cas|cmpwr", code)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("programs", [products, convolutions, attentions])
def test_all_that_is_offered_fits_the_registers(chip, programs, form):
    device, compiler, _ = chip
    sources = programs(device, form)
    assert sources or (programs, form) == (attentions, "highest")
    builds = dict(zip(sources, compiler.build(list(sources.values())), strict=True))
    faults = {name: build for name, build in builds.items() if build.error or build.spills or build.scratch}
    assert not faults and all(build.has_matrix_instructions for build in builds.values())
