"""Runs the kernels that need sub-groups on Intel's CPU runtime, at each width: `make test-sub-groups`."""

import random
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from compile.comparing import assert_matches_eager
from conv.test_solvers import check
from gemm.test_backends import BOUNDS, error_of, operand
from ops.test_attention import assert_accurate, operands
from support import assert_matches_cpu, pose_as

from torch_ocl import conv, gemm
from torch_ocl.attention.solvers import matrix as attention
from torch_ocl.gemm.backends import trial
from torch_ocl.runtime import devices, features, outcomes, programs, templates
from torch_ocl.runtime.limits import limited
from torch_ocl.targets.portable import extensions
from torch_ocl.tuning import controls, trials

STAND_IN = Path(__file__).with_name("xmx_stand_in.cl").read_text()
MMA = next(solver for solver in gemm.SOLVERS if solver.name == "mma")
NARROWEST = 4


@pytest.fixture(autouse=True)
def sources(monkeypatch, tmp_path):
    """Takes the runtime for a GPU, fixes each kernel's sub-group width, and gives the sources that are built."""
    device, rendered = devices.device(), []
    if device.hardware.target != "intel" or device.hardware.is_gpu:
        pytest.skip("this needs Intel's CPU runtime")
    gpu = extensions.describe(device.handle, replace(device.hardware, kind="gpu", native_half=True))
    assert (gpu.shuffle_width, gpu.float_atomics) == (NARROWEST, True)
    pose_as(monkeypatch, replace(gpu, shuffle_width=32))
    monkeypatch.setattr(device, "_has_proved_features", True)
    monkeypatch.setattr(outcomes, "_known", {})
    monkeypatch.setenv("PYTORCH_OCL_CACHE_DIR", str(tmp_path))

    def render(spec):
        source, width = templates.render(spec), spec.device.shuffle_width
        if call := re.search(r"(intel_sub_group_(b?)f16_\w+)\((\w+) left", source):
            names = {"PRODUCT": call[1], "OPERAND": call[3], "WIDTH": spec.device.matrix_units.removeprefix("xmx")}
            names["VALUES(n)"] = f"decode_{call[2]}float16_##n"
            source += "".join(f"#undef {name.split('(')[0]}\n#define {name} {text}\n" for name, text in names.items())
            source += STAND_IN
        elif width > NARROWEST and re.search(r"shuffled\w*\(", source) or "features" in spec.name:
            source = source.replace("__kernel", f"__kernel __attribute__((intel_reqd_sub_group_size({width})))")
        rendered.append(source)
        return source

    monkeypatch.setattr(programs, "render", render)
    return rendered


@pytest.fixture(params=[NARROWEST, 8, 16, 32])
def width(request):
    """At the narrowest, the compiler chooses the real width, as it does on a user's GPU."""
    with limited(shuffle_width=request.param):
        yield request.param


@pytest.fixture(params=["xmx8", "xmx16"])
def xmx(request, monkeypatch, sources):
    device = devices.device()
    pose_as(monkeypatch, replace(device._fixed, matrix_units=request.param))
    with limited(matrix_units=request.param):
        yield request.param
    assert any(STAND_IN in source for source in sources)


@pytest.fixture
def trial_passed(monkeypatch):
    """The stand-in is slower than the portable path."""
    monkeypatch.setattr(trials, "passes", lambda *_: True)


def test_every_feature_passes_its_trial(width):
    device = devices.device()
    assert features.proved(device.capabilities, device.programs, lambda: device.context) == device.capabilities


def test_reductions(width, sources):
    draw = random.Random(width)
    for length in (4, 24, 100, 512, 1024, 4096, 40_000, *(4 * draw.randint(1, 2000) for _ in range(5))):
        x = torch.randn(draw.randint(2, 9), length)
        assert_matches_cpu(lambda x: x.softmax(1), x)
        assert_matches_cpu(lambda x: x.argmax(1), x.round())  # an index of 64 bits, and ties
    assert sum("shuffled(a, item ^ distance)" in source for source in sources) >= 2


def test_layer_norm():
    with limited(shuffle_width=8):
        assert_matches_cpu(lambda x: F.layer_norm(x, (768,)), torch.randn(5, 768).add(3).requires_grad_())


def test_float_atomics(sources):
    index, values = torch.randint(5, (3000,)), torch.randint(-9, 9, (3000,)).float()
    with limited(shuffle_width=8):
        assert_matches_cpu(lambda *inputs: inputs[0].scatter_add(0, *inputs[1:]), torch.zeros(5), index, values)
    assert any("add_float_atomically(WRITABLE" in source for source in sources)


def test_native_half_conversions(sources):
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16)
    with limited(shuffle_width=8):
        assert_matches_cpu(torch.Tensor.float, halves, rtol=0, atol=0)
        ties = (halves.float() + halves.float().roll(1)) / 2
        for values in (ties, ties.nextafter(torch.zeros(())), ties * 1.0001):
            assert_matches_cpu(torch.Tensor.half, values, rtol=0, atol=0)
    assert sources and all("convert_half" in source for source in sources)


@pytest.mark.parametrize(
    "dtype, along_k, tile",
    [(torch.bfloat16, True, 128), (torch.float16, False, 128), (torch.float32, False, 64)],
    ids=str,
)
def test_xmx_products(xmx, trial_passed, dtype, along_k, tile):
    a, b = operand(139, 75, along_k, dtype), operand(131, 75, along_k, dtype)
    config = {"tile_m": tile, "tile_n": tile, "split_k": 0}
    assert error_of(MMA, config, a, b, torch.randn(131).to(dtype)) < BOUNDS[dtype]


def test_xmx_convolution(xmx, trial_passed):
    problem = conv.Problem((2, 8, 7, 9), (20, 8, 3, 3), padding=1, dtype=torch.bfloat16, direction="backward_data")
    check(problem, {"split_gemm"}, slice(-1, None))


def test_xmx_attention(xmx, trial_passed, monkeypatch):
    monkeypatch.setenv(controls.ONLY_SOLVER, "attention_mma")
    monkeypatch.setattr(attention.Mma, "sizes", lambda *_: ((64,), (16,), (1,)))  # the quickest to build
    inputs = operands(1, 2, 1, 70, 45, 32, 24, dtype=torch.bfloat16)
    assert_accurate(*inputs, is_causal=True, backward=xmx == "xmx16")


@pytest.mark.parametrize("xmx", ["xmx16"], indirect=True)
def test_the_stand_in_proves_right_but_too_slow_to_serve(xmx, monkeypatch, caplog, recwarn):
    monkeypatch.setattr(trial, "TIMED_SIZE", 512)
    monkeypatch.setattr(trial, "CHECKED_DEPTH", 512)
    monkeypatch.setattr(trials, "LEAST_SPEEDUP", 1000)
    with caplog.at_level("INFO", "torch_ocl"):
        assert not MMA.backend.applies(devices.device().builder(), torch.float16)
    assert "times the speed" in caplog.text and not recwarn


def test_fused_reductions(width, sources):
    def function(x, y):
        return F.layer_norm(x, x.shape[1:]).softmax(1), (x > 0).sum(1), (y * y).amax(1), y.var(0)

    assert_matches_eager(function, torch.randn(9, 1000), torch.randn(70, 24), dynamic=False)
    assert any("ocl_fused_gpu" in source and "merged_in_warp" in source for source in sources)
