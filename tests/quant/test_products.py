"""Products with packed weights match float64 on the decoded weights: eagerly, in gradients, compiled and replayed."""

import itertools
import random
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from quant.packing import GGUF_FORMATS, random_weight
from support import matrix_units, on_device_only, pose_as, relative_error

import torch_ocl
from torch_ocl import quant
from torch_ocl.frontend.compiling import UnfusedWarning
from torch_ocl.gemm.packed import products, thin
from torch_ocl.runtime import devices
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.native import core

BOUNDS = {torch.float32: 2e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}
MODEST_GPU = {"kind": "gpu", "registers": 64, "work_group": 64, "local_memory": 32 << 10, "argument_bytes": 1024}
slow = pytest.mark.slow


def quick(values, *chosen):
    return [value if value in chosen else pytest.param(value, marks=slow) for value in values]


@pytest.fixture(autouse=True)
def stays_on_the_device():
    with on_device_only(), warnings.catch_warnings():
        warnings.simplefilter("error", UnfusedWarning)
        yield
    torch.compiler.reset()


@pytest.fixture
def replanned(monkeypatch):
    """For a test that patches a planner."""
    core.clear_routes()
    yield monkeypatch
    core.clear_routes()


def assert_close(actual, exact):
    assert actual.shape == exact.shape and relative_error(actual, exact.detach()) < BOUNDS[actual.dtype]


def check_linear(format, rows, outputs, inputs, dtype=torch.float32, offset=0):
    weight, values = random_weight(format, outputs, inputs, offset=offset)
    x, bias = torch.randn(rows, inputs).to(dtype), torch.randn(outputs).to(dtype)
    actual = quant.linear(x.to("ocl"), weight, bias.to("ocl"))
    assert actual.dtype == dtype
    assert_close(actual, F.linear(x.double(), values, bias.double()))


def kernels_of(function, *arguments):
    function(*arguments)
    with torch_ocl.profile() as profile:
        function(*arguments)
    return [Path(run.program.kernel.template).stem for call in profile.calls for run in call.kernels]


@pytest.mark.parametrize("format", quick(GGUF_FORMATS, "q4_0", "q4_k", "q6_k", "mxfp4"))
def test_one_row(format, kernel_kind):
    check_linear(format, 1, 67, 4352)


@pytest.mark.parametrize("rows", [*quick([2, 3, 16, 17, 131, 4096], 3, 17)])
def test_more_rows(rows, kernel_kind):
    check_linear("q8_0", rows, 67, 160, torch.float16)


@slow
@pytest.mark.parametrize("format", GGUF_FORMATS)
@pytest.mark.parametrize("dtype", BOUNDS, ids=str)
def test_every_format_and_dtype(format, dtype, kernel_kind):
    for rows in (1, 7, 33, 4096):
        check_linear(format, rows, 37, 768, dtype)


@slow
@pytest.mark.parametrize("limits", [{"kind": "cpu"}, {"kind": "gpu"}, MODEST_GPU], ids=["cpu", "gpu", "modest"])
def test_random_sizes_and_alignments(limits):
    draw = random.Random(0)
    with limited(**limits):
        for format, block in [("q4_0", 32), ("q8_0", 32), ("q5_1", 32), ("q4_k", 256), ("q6_k", 256)] * 4:
            rows, inputs = draw.choice([1, 1, 2, 5, 16, 19]), block * draw.randint(1, 9000 // block)
            check_linear(format, rows, draw.randint(1, 150), inputs, offset=draw.choice([0, 0, 1, 2, 4, 14]))


@slow
@pytest.mark.parametrize("format", GGUF_FORMATS)
def test_every_format_with_few_registers(format):
    with limited(**MODEST_GPU):
        check_linear(format, 2, 37, 1280)


@slow
@pytest.mark.parametrize("format", ["q4_0", "q4_k"])
def test_many_registers(format, replanned):
    large = {"kind": "gpu", "registers": 255, "most_registers": 255, "compute_units": 1}
    pose_as(replanned, replace(devices.device().capabilities, **large))
    for rows in (1, 2, 7):
        check_linear(format, rows, 67, 14336, torch.bfloat16)


@slow
@pytest.mark.parametrize("tiling", [(16, 4, 2), (32, 2, 8), (64, 2, 4), (128, 1, 8)], ids=str)
def test_any_tiling(tiling, replanned):
    replanned.setattr(thin, "choose_tiling", lambda *_: thin.Tiling(*tiling))
    with limited(kind="gpu"):
        check_linear("q4_0", 1, 37, 32 * 301)
        check_linear("q4_k", 2, 37, 256 * 37)


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_matrix_units_read_the_panels(dtype, monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", "mma")
    with matrix_units("mma"):
        check_linear("q4_k", 70, 41, 256, dtype)


def test_few_rows_never_write_the_weight(kernel_kind):
    weight, _ = random_weight("q8_0", 67, 160)
    x, bias = (torch.zeros(sizes, dtype=torch.float16, device="ocl") for sizes in ((16, 160), (67,)))
    assert kernels_of(quant.linear, x, weight, bias) == [f"packed_thin_{devices.device().capabilities.kind}"]


def test_many_rows_and_gradients_expand_a_panel_at_a_time(replanned):
    replanned.setattr(products, "workspace_bound", lambda _: 1 << 19)
    weight, values = random_weight("q4_0", 1501, 1568)
    x, bias = torch.randn(2, 9, 1568, requires_grad=True), torch.randn(1501, requires_grad=True)
    gradient, exact = torch.randn(2, 9, 1501), F.linear(x.double(), values, bias.double())
    ours = [tensor.detach().to("ocl").requires_grad_() for tensor in (x, bias)]
    on_device = gradient.to("ocl")
    torch.ocl.reset_peak_memory_stats()
    actual = quant.linear(ours[0], weight, ours[1])
    gradients = torch.autograd.grad(actual, ours, on_device)
    assert torch.ocl.max_memory_allocated() - torch.ocl.memory_allocated() < values.numel() * 4 * 0.75
    for pair in zip((actual, *gradients), (exact, *torch.autograd.grad(exact, (x, bias), gradient)), strict=True):
        assert_close(*pair)


def test_the_gradient_has_a_gradient():
    weight, values = random_weight("q4_0", 5, 64)

    def second(layer, x):
        (first,) = torch.autograd.grad(layer(x.requires_grad_()).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.sum(), x)[0]

    x = torch.randn(64)
    assert_close(second(lambda x: quant.linear(x, weight), x.to("ocl")), second(lambda x: values @ x, x.double()))


def test_inputs_of_any_layout(kernel_kind):
    weight, values = random_weight("q8_0", 67, 160)
    whole, bias = torch.randn(170, 170).half(), torch.randn(134).half()
    for view in (lambda x: x[:3, 1:161], lambda x: x.T[:3, :160], lambda x: x[0, :160].expand(2, 2, 160)):
        actual = quant.linear(view(whole.to("ocl")), weight, bias.to("ocl")[::2])
        assert_close(actual, F.linear(view(whole).double(), values, bias[::2].double()))


@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(0, 5, 32), (3, 0, 32), (3, 5, 0)])
def test_empty_sizes(rows, outputs, inputs):
    weight, _ = random_weight("q4_0", outputs, inputs)
    x, bias = torch.ones(rows, inputs, device="ocl", requires_grad=True), torch.randn(outputs)
    actual = quant.linear(x, weight, bias.to("ocl"))
    assert torch.equal(actual.cpu(), bias.expand(rows, outputs))
    assert torch.equal(torch.autograd.grad(actual.sum(), x)[0].cpu(), torch.zeros(rows, inputs))


@pytest.mark.parametrize("rows", [3, 17])
def test_autocast_narrows_the_input(rows):
    weight, values = random_weight("q8_0", 67, 160)
    x, bias = torch.randn(rows, 160), torch.randn(67)
    with torch.autocast("ocl", torch.float16):
        actual = quant.linear(x.to("ocl"), weight, bias.to("ocl"))
    assert actual.dtype == torch.float16
    assert_close(actual, F.linear(x.double(), values, bias.double()))


def test_wrong_arguments_are_refused_with_their_cause():
    (weight, _), (stack, _) = random_weight("q4_0", 5, 64), random_weight("q4_0", 2, 5, 64)
    x, indices = torch.empty(3, 64, device="ocl"), torch.empty(3, 2, dtype=torch.long, device="ocl")
    for message, function, *arguments in (
        ("does not fit", quant.linear, x[:, :32], weight),
        ("not with torch.int64", quant.linear, indices, weight),
        ("the bias must be 5 floats", quant.linear, x, weight, x[0]),
        ("must have 2 dimensions", quant.linear, x, stack),
        ("must start with theirs or 1s", quant.expert_linear, x, stack, indices),
        ("indices must be int32 or int64", quant.embedding, x, weight),
    ):
        with pytest.raises(ValueError, match=message):
            function(*arguments)


@pytest.mark.parametrize("format", quick(GGUF_FORMATS, "mxfp4"))
def test_experts_and_their_gradient(format, kernel_kind):
    weight, values = random_weight(format, 5, 259, 512)
    indices = torch.randint(5, (7, 3))
    for sizes in ((7, 1, 512), (7, 3, 512), (1, 3, 512)):
        x, gradient = torch.randn(sizes, requires_grad=True), torch.randn(7, 3, 259)
        exact = (values[indices] @ x.double().unsqueeze(-1)).squeeze(-1)
        ours = x.detach().to("ocl").requires_grad_()
        actual = quant.expert_linear(ours, weight, indices.to("ocl"))
        assert_close(actual, exact)
        assert_close(torch.autograd.grad(actual, ours, gradient.to("ocl"))[0], *torch.autograd.grad(exact, x, gradient))


def test_experts_refuse_an_index_out_of_range(kernel_kind):
    weight, _ = random_weight("mxfp4", 5, 259, 512)
    for index in (-1, 5):
        with pytest.raises(IndexError, match="out of range"):
            quant.expert_linear(torch.ones(2, 512).to("ocl"), weight, torch.tensor([0, index]).to("ocl")).cpu()


def test_a_graph_reads_new_indices_on_each_replay():
    weight, values = random_weight("mxfp4", 5, 259, 512)
    x, indices = torch.randn(2, 512).to("ocl"), torch.tensor([0, 1]).to("ocl")
    with torch.ocl.graph(graph := torch.ocl.Graph()):
        out = quant.expert_linear(x, weight, indices)
    indices.copy_(torch.tensor([4, 2]))
    graph.replay()
    assert_close(out, (values[[4, 2]] @ x.cpu().double().unsqueeze(-1)).squeeze(-1))


def block(linear, weights, x, bias):
    """A transformer's products: three that share an input, a gated pair, and one that adds a residual."""
    query, key, value, gate, up, down = weights
    return (
        *(linear(x, weight) for weight in (query, key, value)),
        x + linear(F.silu(linear(x, gate, bias)) * linear(x, up, bias.flip(0)), down),
    )


BLOCK_SHAPES = [(70, 256), (33, 256), (33, 256), (96, 256), (96, 256), (256, 96)]


def random_block(value_format):
    formats = ["q4_0", "q4_0", value_format, "q4_0", "q4_0", "q4_0"]
    pairs = [random_weight(format, *shape) for format, shape in zip(formats, BLOCK_SHAPES, strict=True)]
    return zip(*pairs, strict=True)


def check_block(compiled, weights, values, rows, dtype=torch.float32):
    x, bias = torch.randn(1, rows, 256).to(dtype), torch.randn(96).to(dtype)
    arguments = quant.linear, weights, x.to("ocl"), bias.to("ocl")
    for pair in zip(compiled(*arguments), block(F.linear, values, x.double(), bias.double()), strict=True):
        assert_close(*pair)
    return arguments


def assert_launches(compiled, arguments, formats):
    """One for each format of the first three products, one or two for the gated pair, and the last with its sum."""
    device, kernels = devices.device().capabilities, kernels_of(compiled, *arguments)
    launches = formats + (1 if device.is_gpu and device.registers >= 128 else 2) + 1
    assert kernels.count(f"packed_thin_{device.kind}") == launches
    assert len(kernels) == launches + 1  # the bias's flip


@pytest.mark.parametrize("kind", quick(["gpu", "cpu"], "gpu"))
@pytest.mark.parametrize(("value_format", "rows"), [("q4_0", 1), pytest.param("q6_k", 5, marks=slow)])
def test_compiled_products_share_launches_and_take_epilogues(kind, value_format, rows):
    compiled = torch.compile(block, fullgraph=True)
    with limited(kind=kind):
        arguments = check_block(compiled, *random_block(value_format), rows)
        assert_launches(compiled, arguments, len({"q4_0", value_format}))


@slow
def test_compiled_products_keep_their_own_sides(kernel_kind):
    def with_sides(rows, columns):
        blocks = torch.randint(256, (rows * columns // 2,), dtype=torch.uint8)
        return quant.PackedWeight(blocks, "nf4", (rows, columns), [torch.rand(rows * columns // 32) / 4], [1]).to("ocl")

    compiled, weights = torch.compile(block, fullgraph=True), [with_sides(*shape) for shape in BLOCK_SHAPES]
    values = [weight.dequantize().cpu().double() for weight in weights]
    assert_launches(compiled, check_block(compiled, weights, values, 1), 1)


@slow
@pytest.mark.parametrize(("mode", "dynamic"), [("default", True), ("reduce-overhead", None)])
def test_compiled_for_changing_rows(mode, dynamic, kernel_kind):
    compiled, (weights, values) = torch.compile(block, fullgraph=True, mode=mode, dynamic=dynamic), random_block("q4_k")
    for rows, _ in itertools.product((1, 3, 40), range(3)):
        check_block(compiled, weights, values, rows, torch.float16)


@slow
def test_fused_ops_agree_with_their_cpu_forms():
    compiled = torch.compile(block, fullgraph=True)
    arguments = check_block(compiled, *random_block("q6_k"), 2)
    with torch_ocl.verify():
        compiled(*arguments)


@slow
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_gradients(mode):
    (weights, values), (stack, stacked) = random_block("q4_k"), random_weight("q4_0", 3, 40, 256)

    def loss(linear, experts, weights, x, bias, indices):
        *_, y = outputs = block(linear, weights, x, bias)
        return sum(output.square().sum() for output in (*outputs, experts(y.unsqueeze(-2), indices)))

    def ours(x, indices):
        return quant.expert_linear(x, stack, indices)

    def theirs(x, indices):
        return (stacked[indices] @ x.unsqueeze(-1)).squeeze(-1)

    compiled = torch.compile(loss, fullgraph=True, mode=mode)
    for _ in range(3):
        inputs, indices = (torch.randn(5, 256), torch.randn(96)), torch.randint(3, (5, 2))
        on_device, exact = ([x.to(target).requires_grad_() for x in inputs] for target in ("ocl", torch.float64))
        actual = torch.autograd.grad(compiled(quant.linear, ours, weights, *on_device, indices.to("ocl")), on_device)
        for pair in zip(
            actual, torch.autograd.grad(loss(F.linear, theirs, values, *exact, indices), exact), strict=True
        ):
            assert_close(*pair)
