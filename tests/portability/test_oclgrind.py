"""Runs each family's GPU-shaped kernels under Oclgrind, which reports races and accesses outside a buffer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from portability.families import FAMILIES

DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not DRIVER.exists(), reason="needs Debian's oclgrind package")]

FAULTY = """
import pyopencl as cl
context = cl.Context(next(each for each in cl.get_platforms() if "Oclgrind" in each.name).get_devices())
program = cl.Program(context, "kernel void faulty(global int* x) { x[0] = get_global_id(0); x[9] = 1; }").build()
program.faulty(cl.CommandQueue(context), (4,), (4,), cl.Buffer(context, cl.mem_flags.READ_WRITE, 16)).wait()
"""

ATTENTION = """
import torch
from ops.test_attention import assert_accurate, awkward_bias, operands
torch.manual_seed(0)
assert_accurate(*operands(1, 2, 1, 24, 70, 32, 24), awkward_bias(1, 2, 24, 70), dropout=0.25, is_causal=True)
print(torch.ocl.get_device_name())
"""

# These kernels need many multiprocessors, or long work for few.
WIDE_AND_LONG = """
import dataclasses, pytest, torch, torch.nn.functional as F
from linalg.residuals import CHECKS, devices, usual_bound
from support import assert_matches_cpu, pose_as
torch.manual_seed(0)
query, key, value = torch.randn(1, 3, 1, 128), *torch.randn(2, 1, 1, 270, 128)
pose_as(pytest.MonkeyPatch(), dataclasses.replace(devices.device().capabilities, compute_units=64))
assert_matches_cpu(F.scaled_dot_product_attention, query, key, value, enable_gqa=True)
CHECKS["lu"](a := torch.randn(1, 140, 36), usual_bound(a))
print(torch.ocl.get_device_name())
"""

# Rows of several tiles.
LONG_ROWS = """
import torch
from support import assert_matches_cpu, limited
torch.manual_seed(0)
for group in (256, 64):
    x = torch.randn(2, 33 * group + 1)
    with limited(work_group=group):
        assert_matches_cpu(lambda x: (x.sort(), x[:, : 9 * group].sort(), x.topk(9), x.median(1)), x)
        assert_matches_cpu(lambda x: (x.nonzero(), x.masked_select(x > 0), x.histc(9, -1, 1)), x.relu())
        x = x.round().repeat(1, 3)
        assert_matches_cpu(lambda x: (x[0, :-3].cumsum(0), x.view(-1, 3).cummax(0), x.view(-1, 6).cumsum(1)), x)
with limited(work_group=64):
    assert_matches_cpu(torch.sort, torch.randint(-(1 << 62), 1 << 62, (16_500,)))
print(torch.ocl.get_device_name())
"""

# Work-items that take several columns or planes, or share their stores, with the last of them left over.
BUNDLES = """
import torch, torch.nn.functional as F
from support import assert_matches_cpu, limited
torch.manual_seed(0)
with limited(compute_units=1):
    index, x = torch.randint(3, (1, 2, 40)).expand(11, 2, 40), torch.randint(9, (11, 2, 40)).bfloat16()
    assert_matches_cpu(torch.scatter_add, x[..., :3].contiguous(), 2, index, x)
    assert_matches_cpu(torch.index_add, torch.zeros(3, 32), 0, index[0, 0], torch.ones(40, 32))
    for length in (7, 13):
        assert_matches_cpu(torch.softmax, torch.randn(300, length), 1)
    assert_matches_cpu(torch.unique_consecutive, torch.randint(2, (9000,)))
    x = torch.randn(1, 5, 30, 30, requires_grad=True)
    assert_matches_cpu(F.pad, x, (1, 2, 2, 1), "replicate")
    assert_matches_cpu(F.interpolate, x, scale_factor=2, mode="bilinear")
    torch.randint(9, (16_500,), device="ocl").cpu()
print(torch.ocl.get_device_name())
"""

VISION = """
import torch, torch_ocl
from ops.test_vision import assert_matches_cpu, ops, random_regions
torch.manual_seed(0)
x, regions = torch.randn(2, 6, 9, 11, requires_grad=True), random_regions(5)
for pool, image in ((ops.roi_pool, x), (ops.ps_roi_align, x), (ops.ps_roi_pool, x.detach())):
    assert_matches_cpu(pool, image, regions, (3, 2), 0.6, rtol=1e-4, atol=1e-4)
sizes = (2, 4, 4), (8, 3, 3), (2, 2, 2), (4, 3, 3)
x, offsets, weight, masks = (torch.randn(1, *own, requires_grad=True) for own in sizes)
assert_matches_cpu(ops.deform_conv2d, x, offsets, weight, mask=masks, rtol=1e-4, atol=1e-4)
print(torch.ocl.get_device_name())
"""

# The blocks end where their buffer does.
PACKED = """
import torch
from quant.packing import random_weight
from quant.test_products import assert_close, check_linear, quant
torch.manual_seed(0)
for format, block_bytes, inputs in (("q4_0", 18, 32 * 19), ("q6_k", 210, 256), ("q4_k", 144, 768), ("mxfp4", 17, 96)):
    size = 5 * block_bytes * inputs // (256 if "k" in format else 32)
    for rows in (1, 3, 17):
        check_linear(format, rows, 5, inputs, offset=-size % 512)
weight, values = random_weight("iq4_nl", 3, 5, 64)
x = torch.randn(2, 64).to("ocl").requires_grad_()
quant.expert_linear(x, weight, torch.tensor([2, 0]).to("ocl")).sum().backward()
assert_close(x.grad, values[[2, 0]].sum(1))
print(torch.ocl.get_device_name())
"""

BITSANDBYTES = """
import torch, torch_ocl, bitsandbytes as bnb
for inputs, rows in ((96, 1), (96, 17), (35, 1)):
    for layer in (bnb.nn.LinearNF4(inputs, 11), bnb.nn.Linear8bitLt(inputs, 11, has_fp16_weights=False, threshold=2)):
        layer.to("ocl")(torch.randn(rows, inputs).to("ocl").requires_grad_()).sum().backward()
weight = torch.randn(2100).to("ocl").requires_grad_()
weight.grad = torch.randn(2100).to("ocl")
bnb.optim.AdEMAMix8bit([weight], min_8bit_size=0).step()
tiles = torch._convert_weight_to_int4pack(torch.zeros(8, 64, dtype=torch.uint8).to("ocl"), 4)
torch._weight_int4pack_mm(torch.ones(1, 128).to("ocl"), tiles, 32, torch.ones(4, 8, 2).to("ocl")).cpu()
print(torch.ocl.get_device_name())
"""


@pytest.fixture
def simulate(tmp_path):
    """Runs Python with Oclgrind as the device, and gives its output and Oclgrind's complaints."""
    (tmp_path / "oclgrind.icd").write_text(str(DRIVER))
    log = tmp_path / "complaints"
    variables = {
        "OCL_ICD_VENDORS": str(tmp_path),
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_MAX_ERRORS": "5",
        "OCLGRIND_LOG": str(log),
        "PYTORCH_OCL_VISIBLE_DEVICES": "Oclgrind",
        "PYTORCH_OCL_LIMITS": "kind=gpu,fp64=0,work_group=256,local_memory=32768,argument_bytes=1024",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]),
    }

    def run(*arguments):
        process = subprocess.run(
            [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr[-3000:]
        return process.stdout, log.read_text()

    return run


def test_oclgrind_sees_a_planted_race_and_stray_write(simulate):
    _, complaints = simulate("-c", FAULTY)
    assert "data race" in complaints and "Invalid write" in complaints


@pytest.mark.parametrize("family", FAMILIES)
def test_no_race_or_stray_access(simulate, family):
    output, complaints = simulate("-m", "portability.families", family)
    assert "Oclgrind" in output
    assert not complaints, complaints


def test_attention_with_every_option_has_no_race_or_stray_access(simulate):
    output, complaints = simulate("-c", ATTENTION)
    assert "Oclgrind" in output
    assert not complaints, complaints


def test_torchvisions_kernels_have_no_race_or_stray_access(simulate):
    pytest.importorskip("torchvision")
    output, complaints = simulate("-c", VISION)
    assert "Oclgrind" in output and not complaints, complaints


def test_packed_weights_have_no_race_or_stray_access(simulate):
    output, complaints = simulate("-c", PACKED)
    assert "Oclgrind" in output and not complaints, complaints


def test_wide_lu_and_shared_decoding_have_no_race_or_stray_access(simulate):
    output, complaints = simulate("-c", WIDE_AND_LONG)
    assert "Oclgrind" in output and not complaints, complaints


def test_long_sorts_and_scans_have_no_race_or_stray_access(simulate):
    output, complaints = simulate("-c", LONG_ROWS)
    assert "Oclgrind" in output and not complaints, complaints


def test_bundled_work_has_no_race_or_stray_access(simulate):
    output, complaints = simulate("-c", BUNDLES)
    assert "Oclgrind" in output and not complaints, complaints


def test_bitsandbytes_kernels_have_no_race_or_stray_access(simulate):
    output, complaints = simulate("-c", BITSANDBYTES)
    assert "Oclgrind" in output and not complaints, complaints
