"""Epilogues and joined products under torch.compile: their values, and the launches that they take."""

import random
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import emulated_units, matrix_units, moved, needs_matrix_units, on_device_only, relative_error, tensors

import torch_ocl
from torch_ocl import fallback, gemm, tuning
from torch_ocl.compile.fused.formulas import Call, Operand
from torch_ocl.compile.fused.program import Instruction, to_text
from torch_ocl.compile.products import chains
from torch_ocl.plan import Builder
from torch_ocl.runtime import devices
from torch_ocl.runtime.limits import limited
from torch_ocl.targets.nvidia.retargeting import retarget
from torch_ocl.tuning import system_db

BOUNDS = {torch.float64: 1e-13, torch.float32: 2e-6, torch.float16: 1.5e-3, torch.bfloat16: 1e-2}
PRODUCT, CONVOLUTION, JOINED = "ocl::finished_product", "ocl::finished_convolution", "ocl::joined_products"
SOLVERS = ("implicit_gemm", "im2col", "direct", "winograd", "split_gemm", "gather_gemm")
slow = pytest.mark.slow


def backend(name):
    if name == "wgmma":
        needs_matrix_units(name)
        return matrix_units(name)
    if name in ("cpu", "gpu"):
        return limited(kind=name, matrix_units="none")
    return matrix_units(name) if name == "mma" else emulated_units(name)


def randn(*sizes, dtype=torch.float32):
    return (torch.randn(sizes) / (sizes[-1] ** 0.5 if len(sizes) == 2 else 1)).to(dtype)


def check(function, *inputs, compiled=None, **options):
    """Compares with float64 and with eager. Returns each op that launched, with its kernels' names."""
    on_device = [moved(tensor, "ocl") for tensor in inputs]
    compiled = compiled or torch.compile(function, fullgraph=True, options=options)
    with on_device_only():
        eager = function(*on_device)
        compiled(*on_device)
        with torch_ocl.profile() as profile:
            actual = compiled(*on_device)
    exact = function(*(tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs))
    for ours, theirs, truth in zip(tensors(actual), tensors(eager), tensors(exact), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert relative_error(ours, truth) < BOUNDS[inputs[0].dtype]
        assert relative_error(ours, theirs.cpu()) < 2 * BOUNDS[inputs[0].dtype]
    calls = [call for call in profile.calls if call.kernels]
    return [(call.op, [Path(run.program.kernel.template).stem for run in call.kernels]) for call in calls]


def ops(calls):
    return [op for op, _ in calls]


def kernels(calls):
    """Without those that split operands or add up parts, as the plain product's would."""
    return [name for _, names in calls for name in names if "split" not in name]


def is_gpu():
    return devices.device().capabilities.is_gpu


def gated_block(x, w, bias, residual, scale):
    return F.gelu(F.linear(x, w, bias), approximate="tanh") * scale + residual


@pytest.mark.parametrize(
    ("name", "dtype", "columns"),
    [
        ("cpu", torch.float32, 72),
        ("gpu", torch.float32, 72),
        ("mma", torch.bfloat16, 72),
        ("wgmma", torch.bfloat16, 1000),
        ("wgmma", torch.float16, 1001),
        ("wgmma", torch.float32, 1000),
        pytest.param("gpu", torch.float64, 71, marks=slow),
        pytest.param("mma", torch.float16, 71, marks=slow),
        pytest.param("mma", torch.float32, 72, marks=slow),
    ],
    ids=str,
)
def test_bias_activation_scale_and_residual(name, dtype, columns, monkeypatch):
    if name in ("mma", "wgmma"):
        monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", name)
    rows = 1500 if name == "wgmma" else 35
    sizes = (2, rows, 64), (columns, 64), (columns,), (2, rows, columns), (columns,)
    with backend(name):
        calls = check(gated_block, *(randn(*size, dtype=dtype) for size in sizes))
        expected = [{"gpu": "tiles", "cpu": "tiles"}.get(name, name)] if is_gpu() else ["vectors", "fused_cpu"]
    assert (ops(calls), kernels(calls)) == ([PRODUCT], expected)


@pytest.mark.parametrize("name", [pytest.param("mma", marks=slow), "wgmma"])
@pytest.mark.parametrize("rows", [200, 4100])
def test_a_residual_alone_on_matrix_units(name, rows, monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", name)
    depth, columns = (512, 2052) if name == "wgmma" else (64, 132)
    with backend(name):
        inputs = (
            randn(*size, dtype=torch.bfloat16) for size in ((1, rows, depth), (columns, depth), (1, rows, columns))
        )
        assert kernels(check(lambda x, w, residual: F.linear(x, w) + residual, *inputs)) == [name]


def test_the_option_turns_epilogues_off():
    calls = check(lambda a, b: (a @ b).relu(), randn(20, 16), randn(16, 24), epilogue_fusion=False)
    assert ops(calls) == ["aten::mm", "ocl::fused"]


def test_batches_masks_and_permutes():
    def scores(bias, a, b, mask):
        product = torch.baddbmm(bias, a, b, alpha=0.5, beta=2).view(2, 3, 20, 24).permute(0, 2, 1, 3)
        return (product * mask).tanh()

    inputs = randn(20, 24), randn(6, 20, 8), randn(6, 8, 24)
    with backend("gpu"):
        assert kernels(check(scores, *inputs, torch.randn(20, 1, 24) > 0)) == ["tiles"]
        # No batch of matrices is a view of this mask.
        assert kernels(check(scores, *inputs, torch.randn(2, 20, 1, 24) > 0)) == ["tiles", "fused_gpu"]


def test_only_what_saves_a_kernel_is_fused():
    def needed_elsewhere(x, w):
        y = x @ w
        return y, y.relu()

    def before_a_norm(x, w):
        return F.layer_norm((x @ w).relu() + x, (16,))

    def with_a_computed_operand(x, w):
        return (x @ w).relu() + x.flip(0)

    def all_three(x, w):
        cases = needed_elsewhere, before_a_norm, with_a_computed_operand
        return [case(x, weight) for case, weight in zip(cases, w.unbind(), strict=True)]

    assert set(ops(check(all_three, randn(20, 16), randn(3, 16, 16)))) == {"aten::mm", "ocl::fused"}


def test_a_result_of_another_dtype_is_not_fused():
    calls = check(lambda x, w: (x @ w).relu().float(), *(randn(20, 20, dtype=torch.bfloat16) for _ in "xw"))
    assert ops(calls) == ["aten::mm", "ocl::fused"]


def test_gradients():
    def loss(x, first, second):
        return F.linear(F.silu(F.linear(x, first)), second)

    inputs = randn(20, 16), randn(24, 16), randn(8, 24)
    exact = [tensor.double().requires_grad_() for tensor in inputs]
    ours = [tensor.to("ocl").requires_grad_() for tensor in inputs]
    seed = randn(20, 8)
    loss(*exact).backward(seed.double())
    with backend("gpu"), on_device_only():
        out = torch.compile(loss, fullgraph=True)(*ours)
        with torch_ocl.profile() as profile:
            out.backward(seed.to("ocl"))
    assert {call.op for call in profile.calls if call.kernels} == {PRODUCT, "aten::mm"}
    assert all(relative_error(a.grad, b.grad) < BOUNDS[torch.float32] for a, b in zip(ours, exact, strict=True))


def residual_block(x, w, mean, variance, scale, shift, shortcut):
    y = F.conv2d(x, w, padding=w.shape[-1] // 2, groups=x.shape[1] // w.shape[1])
    return (F.batch_norm(y, mean, variance, scale, shift) + shortcut).relu()


def convolution_cases():
    half, full, last, first = torch.bfloat16, torch.float32, torch.channels_last, torch.contiguous_format
    yield pytest.param("cpu", "implicit_gemm", full, first, 3, marks=slow)
    yield "gpu", "implicit_gemm", full, first, 3
    yield "gpu", "im2col", half, last, 1
    yield "gpu", "direct", full, first, 3
    yield pytest.param("gpu", "im2col", full, first, 3, marks=slow)
    yield pytest.param("gpu", "winograd", full, first, 3, marks=slow)
    for layout in (last, first):
        yield pytest.param("mma", "split_gemm", half, layout, 3, marks=slow)
        for solver in ("split_gemm", "gather_gemm"):
            yield from (("wgmma", solver, dtype, layout, 3) for dtype in (half, full))


@pytest.mark.parametrize(("name", "solver", "dtype", "layout", "taps"), list(convolution_cases()), ids=str)
def test_convolution_batch_norm_and_shortcut(name, solver, dtype, layout, taps, monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", solver)
    side = 28 if name == "wgmma" else 6
    batch = 2 + SOLVERS.index(solver)  # a plan is kept for its signature, whatever the variable says later
    sizes = (batch, 16, side, side), (24, 16, taps, taps), (batch, 24, side, side)
    x, w, shortcut = (randn(*size, dtype=dtype).contiguous(memory_format=layout) for size in sizes)
    mean, variance, scale, shift = randn(24), randn(24).abs() + 0.5, randn(24), randn(24)
    statistics = [tensor.to(dtype) for tensor in (mean, variance, scale, shift)]
    with backend(name), torch.backends.ocl.mat_mul_precision("high" if solver == "winograd" else "highest"):
        calls = check(residual_block, x, w / 8, *statistics, shortcut)
        has_hook = is_gpu() and solver not in ("direct", "winograd")
    assert ops(calls) == [CONVOLUTION]
    assert sum(kernel.startswith("fused") for kernel in kernels(calls)) == (not has_hook)


@slow
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_grouped_strided_and_transposed_convolutions_of_dynamic_sizes(layout):
    def three(x, grouped, pointwise, bias, by_image):
        return (
            F.silu(F.conv2d(x, grouped, bias, padding=1, groups=2) + by_image),
            (F.conv2d(x, pointwise, stride=2) * bias.exp().reshape(1, -1, 1, 1)).relu(),
            F.conv_transpose2d(x, pointwise, stride=2).tanh(),
        )

    compiled = torch.compile(three, fullgraph=True, dynamic=True)
    weights = randn(16, 8, 3, 3) / 8, randn(16, 16, 1, 1) / 4, randn(16)
    for batch, side in ((3, 7), (2, 10)):
        x = randn(batch, 16, side, side + 2).contiguous(memory_format=layout)
        with backend("gpu"):
            calls = check(three, x, *weights, randn(batch, 16, 1, 1), compiled=compiled)
        assert ops(calls) == [CONVOLUTION] * 3


def projections(x, *parameters):
    weights, biases = parameters[:3], parameters[3:] or [None] * 3
    return [F.linear(x, weight, bias) for weight, bias in zip(weights, biases, strict=True)]


def weight(columns, dtype, is_transposed, depth=64):
    return randn(depth, columns, dtype=dtype).t() if is_transposed else randn(columns, depth, dtype=dtype)


@pytest.fixture
def only_thin(monkeypatch):
    """For matrices this small, a device may prefer another back end."""
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", "thin")


LAYOUTS = [(torch.bfloat16, False, False), (torch.float32, True, True)]


@pytest.mark.parametrize(("dtype", "is_transposed", "has_biases"), LAYOUTS, ids=str)
def test_projections_share_a_launch(kernel_kind, dtype, is_transposed, has_biases, only_thin):
    widths = 96, 32, 40
    parameters = [weight(n, dtype, is_transposed) for n in widths] + [
        randn(n, dtype=dtype) for n in widths
    ] * has_biases
    calls = check(projections, randn(1, 1 + 2 * has_biases, 64, dtype=dtype), *parameters)
    assert calls == [(JOINED, ["thin_gpu" if is_gpu() else "thin_cpu"])]


def gated(x, gate, up, gate_bias=None, up_bias=None):
    return F.silu(F.linear(x, gate, gate_bias)) * F.linear(x, up, up_bias)


@pytest.mark.parametrize(("dtype", "is_transposed", "has_biases"), LAYOUTS, ids=str)
def test_a_gate_shares_a_launch_with_its_product(kernel_kind, dtype, is_transposed, has_biases, only_thin):
    parameters = [weight(44, dtype, is_transposed) for _ in "ab"] + [randn(44, dtype=dtype) for _ in "ab" * has_biases]
    calls = check(gated, randn(1, 1 + 2 * has_biases, 64, dtype=dtype), *parameters)
    assert calls == [(PRODUCT, ["thin_gpu"] if is_gpu() else ["thin_cpu"] * 2)]


def test_an_h100_takes_one_row_in_one_launch():
    device = next(device for device in system_db.files().values() if "H100" in device.name)
    for n, k in ((512, 2048), (768, 3072), (2048, 8192), (4096, 14336), (128256, 2048)):
        problem = gemm.Problem(1, 1, n, k, torch.bfloat16, True, True, is_ready=True)
        assert tuning.choose(Builder(device), problem, gemm.SOLVERS)[0].name == "thin"


def test_only_smooth_work_in_16_bits_divides_approximately():
    def may_approximate(op, dtype):
        call = Call(op, (Operand("tensor", dtype),)).to_text()
        chain = to_text([Instruction("load", (), dtype, 0), Instruction("call", (0,), dtype, call)])
        return chains.statements(chain, ["y"], 1, dtype)[1].may_approximate

    assert may_approximate("aten::silu", torch.bfloat16)
    assert not may_approximate("aten::silu", torch.float32) and not may_approximate("aten::floor", torch.float16)
    exact = b"div.rn.f32 a; rcp.rn.ftz.f32 b; sqrt.rn.f32 c; div.rn.f64 d;"
    assert retarget(exact) == exact
    approximate = b"div.full.f32 a; rcp.approx.ftz.f32 b; sqrt.approx.f32 c; div.rn.f64 d;"
    assert retarget(exact + b"//sm_90a divide approximately") == approximate


def test_dynamic_rows(only_thin, monkeypatch):
    def both(x, gate, up, *weights):
        return gated(x, gate, up), projections(x, *weights)

    compiled = torch.compile(both, fullgraph=True, dynamic=True)
    weights = [weight(n, torch.float32, False) for n in (44, 44, 96, 32, 40)]
    with backend("gpu"):
        few = check(both, randn(2, 3, 64), *weights, compiled=compiled)
        monkeypatch.delenv("PYTORCH_OCL_FIND_ONLY_SOLVER")
        with torch.compiler.set_stance("fail_on_recompile"):
            many = check(both, randn(5, 21, 64), *weights, compiled=compiled)
    assert sorted(few) == [(PRODUCT, ["thin_gpu"]), (JOINED, ["thin_gpu"])]
    assert kernels(many) == ["tiles"] * 5


def test_a_weight_that_needs_an_earlier_product_stays_apart():
    def chained(x, w):
        first = x @ w
        return first, x @ first.t().expand(64, 8)

    assert ops(check(chained, randn(1, 64), randn(64, 64))).count("aten::mm") == 2


def test_verify_checks_them():
    def all_three(x, gate, up, image, filters):
        return gated(x, gate, up), projections(x, gate, up, gate), F.conv2d(image, filters).relu()

    sizes = (1, 1, 64), (44, 64), (44, 64), (1, 4, 5, 5), (8, 4, 3, 3)
    inputs = [randn(*size, dtype=torch.bfloat16).to("ocl") for size in sizes]
    compiled = torch.compile(all_three, fullgraph=True)
    with torch_ocl.profile() as profile:
        actual = compiled(*inputs)
    assert {PRODUCT, JOINED, CONVOLUTION} <= {call.op for call in profile.calls}
    with torch_ocl.verify():
        compiled(*inputs)
    with fallback.force(PRODUCT, JOINED, CONVOLUTION):
        torch.testing.assert_close(compiled(*inputs), actual, rtol=2e-2, atol=2e-2)


STEPS = (
    lambda y, x: y + x,
    lambda y, x: x * y,
    lambda y, x: y - x.sigmoid(),
    lambda y, x: torch.where(x > 0, y, 0.25),
    lambda y, x: y * y.tanh(),
    lambda y, x: F.leaky_relu(y, 0.1),
    lambda y, x: torch.maximum(y, x),
    lambda y, x: y / (x.abs() + 1),
)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 16))])
def test_random_chains(seed):
    choose = random.Random(seed)
    shape = choose.randint(1, 3), choose.choice((1, 5, 33)), choose.choice((1, 7, 40))
    steps = choose.choices(STEPS, k=choose.randint(1, 4))
    others = [torch.randn([choose.choice((1, size)) for size in shape][choose.randint(0, 3) :]) for _ in steps]
    others = [x.mT.contiguous().mT if x.ndim > 1 and choose.random() < 0.3 else x for x in others]

    def function(x, w, *others):
        y = F.linear(x, w)
        for step, other in zip(steps, others, strict=True):
            y = step(y, other)
        return y

    inputs = randn(*shape[:2], 24), weight(shape[2], torch.float32, choose.random() < 0.5, 24), *others
    for kind in ("cpu", "gpu"):
        with backend(kind):
            assert len(check(function, *inputs)) <= 2
