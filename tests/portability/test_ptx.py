"""Assembles the kernels that hold inline PTX, without a GPU. Needs Debian's clang-15 and libclc-15, and ptxas."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from ops.test_attention import plans as attention_plans
from support import card

from torch_ocl import conv, gemm
from torch_ocl.conv.solvers import SOLVERS
from torch_ocl.plan import Builder
from torch_ocl.runtime import templates
from torch_ocl.targets.nvidia.retargeting import retarget
from torch_ocl.tuning.prebuild import programs_of
from torch_ocl.tuning.task import Task

BUILT_INS = Path("/usr/lib/clc/nvptx64--nvidiacl.bc")
CLANG = [
    "clang-15",
    "-x",
    "cl",
    "-cl-std=CL1.2",
    "-O3",
    "-w",
    "-target",
    "nvptx64-nvidia-nvcl",
    "-march=sm_86",
    "-Dasm=__asm__",
    "-S",
    "-o",
    "-",
    "-",
]
CLANG += ["-Xclang", "-finclude-default-header", "-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(BUILT_INS)]
CARDS = [card(86), card(90)]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (BUILT_INS.exists() and shutil.which("ptxas")), reason="no libclc-15, or no ptxas"),
    pytest.mark.parametrize("card", CARDS, ids=lambda card: card.matrix_units),
    pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str),
]


def assert_assembles(plans, card, folder):
    for program in programs_of(plans, card):
        text = subprocess.check_output(CLANG, input=templates.render(program), text=True)
        text = re.sub(r"\.version \S+\n\.target .*", f".version 8.3\n.target sm_{card.isa}", text)
        (folder / "kernel.ptx").write_bytes(retarget(text.encode()))
        command = ["ptxas", f"-arch=sm_{card.isa}{'a' * (card.isa == 90)}", "kernel.ptx"]
        assembled = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert assembled.returncode == 0 and "serialized" not in assembled.stderr, (program.name, assembled.stderr)


def test_products(card, dtype, tmp_path):
    product = gemm.Problem(1, 512, 512, 512, dtype, True, False, is_ready=dtype.itemsize == 2)
    layer = conv.Problem((8, 64, 28, 28), (64, 64, 3, 3), padding=1, dtype=dtype).geometry
    tasks = Task(Builder(card), product, gemm.SOLVERS, None), Task(Builder(card), layer, SOLVERS, None)
    on_units = (card.matrix_units, "split_gemm")
    plans = [task.plan(offered) for task in tasks for offered in task.candidates if offered.solver in on_units]
    assert plans
    assert_assembles(plans, card, tmp_path)


def test_back_ends_that_read_any_layout(card, dtype, tmp_path):
    layer = conv.Problem((8, 64, 28, 28), (64, 64, 3, 3), padding=1, dtype=dtype, direction="backward_weights")
    task = Task(Builder(card), layer.geometry, SOLVERS, None)
    plans = [task.plan(offered) for offered in task.candidates if offered.solver in ("gather_gemm", "long_sums")]
    assert bool(plans) == (card.matrix_units == "wgmma" or dtype != torch.float32)
    assert_assembles(plans, card, tmp_path)


@pytest.mark.parametrize("size", [64, 128])
def test_attention(card, dtype, size, tmp_path):
    assert_assembles(attention_plans(card, 1024, 1024, size, dtype), card, tmp_path)
