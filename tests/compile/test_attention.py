"""Under torch.compile, attention stays fused, and checkpoints draw the same numbers twice."""

import random
import re
from collections import Counter
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from support import on_device_only, significant_strides
from torch._inductor.graph import GraphLowering
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import torch_ocl
from torch_ocl.compile import generated

slow = pytest.mark.slow
FORWARD = torch.ops.aten._scaled_dot_product_fused_attention_overrideable.default
BACKWARD = torch.ops.aten._scaled_dot_product_fused_attention_overrideable_backward.default


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Counts the ops that the compiled graphs call. None of their results may be copied into another layout."""
    sources, conform = [], generated.conform

    def conform_freely(tensor, *layout):
        result = conform(tensor, *layout)
        assert result.data_ptr() == tensor.data_ptr()
        return result

    def count():
        ops = re.findall(r"^ +(?:\w+ = torch\.ops\.\w+\.(\w+)|_ocl_(fused)\()", "\n".join(sources), re.MULTILINE)
        return Counter("attention" if "attention" in op and "draws" not in op else op for op in map("".join, ops))

    monkeypatch.setattr(generated, "conform", conform_freely)
    monkeypatch.setattr(GraphLowering, "save_output_code", sources.append)
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True), on_device_only():
        yield count


def operands(batch=2, heads=4, key_heads=4, queries=19, keys=23, size=16, value_size=16, grad=True):
    shapes = (queries, heads, size), (keys, key_heads, size), (keys, key_heads, value_size)
    return [torch.randn(batch, *shape).to("ocl").transpose(1, 2).requires_grad_(grad) for shape in shapes]


def outcome(function, inputs):
    torch.manual_seed(1)
    out, leaves = function(*inputs), [tensor for tensor in inputs if tensor.requires_grad]
    gradients = torch.autograd.grad(out, leaves, torch.randn(out.shape).to(out)) if out.requires_grad else ()
    return [tensor.cpu() for tensor in (out, *gradients, torch.rand(3, device="ocl"))]


def assert_as_eager(function, inputs, compiled=None):
    compiled = compiled or torch.compile(function, fullgraph=True)
    torch.testing.assert_close(outcome(compiled, inputs), outcome(function, inputs))


def test_fakes_predict_every_result():
    class Comparing(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            results = op(*arguments, **keywords)
            if op in (FORWARD, BACKWARD):
                with FakeTensorMode() as mode:
                    fakes = [mode.from_tensor(x) if isinstance(x, torch.Tensor) else x for x in arguments]
                    assert list(map(layout, op(*fakes, **keywords))) == list(map(layout, results))
                seen.append(op)
            return results

    def layout(x):
        return (x.shape, significant_strides(x), x.dtype, x.device) if isinstance(x, torch.Tensor) else x

    def shuffled(*sizes):
        order = draw.sample(range(4), 4)
        tensor = torch.empty_permuted(sizes, order, device="ocl").normal_()
        return (tensor[:1].expand(sizes) if draw.random() < 0.2 else tensor).requires_grad_(draw.random() < 0.7)

    draw, seen = random.Random(0), []
    for _ in range(12):
        batch, heads, queries, size = (
            draw.choice([1, 2]),
            draw.choice([1, 2]),
            draw.choice([1, 9]),
            draw.choice([12, 16]),
        )
        inputs = shuffled(batch, 2, queries, size), shuffled(batch, heads, 7, size), shuffled(batch, heads, 7, 16)
        mask, chance = draw.choice([(None, 0.0), (shuffled(batch, 1, queries, 7), 0.3)])
        with Comparing():
            out = F.scaled_dot_product_attention(*inputs, mask, chance, enable_gqa=True)
            if out.requires_grad:
                out.sum().backward()
    assert seen.count(FORWARD) == 12 and seen.count(BACKWARD) > 6


def test_other_devices_keep_their_meta_function():
    with FakeTensorMode():
        x = torch.empty(1, 2, 8, 16)
        assert FORWARD(x, x, x)[6].dtype == torch.int64


def test_every_option_at_once_with_dynamic_shapes(calls):
    def attend(query, key, value, bias):
        return F.scaled_dot_product_attention(query, key, value, bias, 0.25, enable_gqa=True)

    compiled = torch.compile(attend, fullgraph=True, dynamic=True)
    for queries, keys in (19, 23), (37, 11):
        bias = torch.randn(1, 4, queries, keys).to("ocl").requires_grad_()
        assert_as_eager(attend, [*operands(3, 4, 2, queries, keys, value_size=8), bias], compiled)
    assert calls()["attention"] == 2


@pytest.mark.parametrize(
    ("context", "sizes"),
    [
        (torch.inference_mode, {"queries": 1}),
        pytest.param(lambda: torch.autocast("ocl", torch.bfloat16), {}, marks=slow),
        pytest.param(nullcontext, {"size": 12, "value_size": 12}, marks=slow),
    ],
    ids=["decoding", "autocast", "padded"],
)
def test_stays_fused(calls, context, sizes):
    is_training = context is not torch.inference_mode
    with context():
        inputs = operands(**sizes, grad=is_training)
        assert_as_eager(lambda *inputs: F.scaled_dot_product_attention(*inputs, is_causal=is_training), inputs)
    assert calls()["attention"] == 1 + is_training


def test_layers_share_their_mask_and_copy_nothing(calls):
    def layers(x, key, value, mask):
        for _ in range(3):
            x = F.scaled_dot_product_attention(x * 2, key, value, mask[..., :23])
        return x.transpose(1, 2).reshape(2, 19, -1)

    assert_as_eager(layers, [*operands(grad=False), torch.rand(2, 1, 1, 30).to("ocl") < 0.7])
    assert calls() == {"attention": 3, "fused": 4}


@slow
@pytest.mark.parametrize(
    ("context", "keys"), [(lambda: sdpa_kernel(SDPBackend.MATH), 23), (nullcontext, 1)], ids=["asked", "one_key"]
)
def test_chooses_the_formula_where_eager_does(calls, context, keys):
    with context():
        assert_as_eager(lambda *inputs: F.scaled_dot_product_attention(*inputs), operands(keys=keys))
    assert "attention" not in calls()


@slow
@pytest.mark.parametrize(("grad", "chance"), [(False, 0.0), (True, 0.0), (True, 0.3)])
def test_attention_written_out_gives_eagers_numbers(grad, chance):
    def attend(query, key, value):
        return F.dropout((query @ key.transpose(-2, -1)).div(4.0).softmax(dim=-1), chance) @ value

    assert_as_eager(attend, [tensor.detach().contiguous().requires_grad_(grad) for tensor in operands()])


@pytest.mark.parametrize(
    ("chance", "mode"),
    [(0.25, "reduce-overhead"), pytest.param(0.0, None, marks=slow), pytest.param(0.25, None, marks=slow)],
)
def test_checkpoints_draw_the_same_numbers_again(calls, chance, mode):
    def block(x, key, value, bias):
        x = F.scaled_dot_product_attention(F.dropout(x, 0.5) + F.dropout(x, 0.5), key, value, bias, chance)
        return x.sin() * torch.rand_like(x)

    def model(x, *rest):
        return checkpoint(block, checkpoint(block, x, *rest, use_reentrant=False), *rest, use_reentrant=False)

    compiled = torch.compile(model, fullgraph=True, mode=mode)
    for _ in range(4 if mode else 1):
        assert_as_eager(model, [*operands(), torch.randn(19, 23).to("ocl")], compiled)
    assert calls()["attention"] == 6


@slow
def test_verify_accepts_attention_that_is_split_from_its_draws():
    compiled = torch.compile(lambda *inputs: F.scaled_dot_product_attention(*inputs, dropout_p=0.25), fullgraph=True)
    inputs = [*operands(), torch.randn(19, 23).to("ocl")]
    expected = outcome(compiled, inputs)
    with torch_ocl.verify():
        torch.testing.assert_close(outcome(compiled, inputs), expected)


def test_other_higher_order_ops_run_under_autocast():
    x = torch.randn(4, 4).to("ocl")
    with torch.autocast("ocl", torch.bfloat16):
        assert torch.equal(torch.cond(x.sum() < 99, lambda x: x @ x, lambda x: x @ -x, [x]), x @ x)
