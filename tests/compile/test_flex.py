"""flex_attention against a float64 formula on the CPU. Each case makes its functions for a device and a dtype."""

import math
import random
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from portability import test_ptx
from support import card, matrix_units, on_device_only, relative_error
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    and_masks,
    create_block_mask,
    flex_attention,
    noop_mask,
)
from torch.utils.checkpoint import checkpoint

import torch_ocl
from torch_ocl.attention.solvers import plain
from torch_ocl.compile.flex import ops
from torch_ocl.compile.flex.translation import Translation
from torch_ocl.dispatch.keys import Key, exclude
from torch_ocl.plan import Builder, Scalar
from torch_ocl.plan.specs import Slots
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.native import core
from torch_ocl.tuning import choice

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
slow = pytest.mark.slow
F32, BF16 = torch.float32, torch.bfloat16
TOLERANCES = {F32: 2e-6, BF16: 6e-3, torch.float64: 1e-7}  # the logsumexp is always float32
FUSED = {"ocl::flex_attention", "ocl::flex_attention_backward"}


@contextmanager
def running_on(name):
    kinds = {"vectors": "cpu", "tiles": "gpu", "unrolled": "gpu"}
    device = limited(kind=kinds[name], matrix_units="none") if name in kinds else matrix_units(name)
    form = mock.patch.object(plain, "AMPLE_REGISTERS", {"tiles": math.inf, "unrolled": 0}.get(name, 255))
    core.clear_routes()
    with device, form, mock.patch.object(choice, "_goes_by_estimates", return_value=True):
        yield


def operands(batch, heads, key_heads, queries, keys, size=16, value_size=None, dtype=F32, key_batch=None):
    shapes = (batch, queries, heads, size), (key_batch or batch, keys, key_heads, size)
    shapes += ((*shapes[1][:3], value_size or size),)
    return [torch.randn(shape).to(dtype).transpose(1, 2) for shape in shapes]


def formula(query, key, value, score_mod, mask_mod, scale=None):
    key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], 1) for tensor in (key, value))
    scores = query @ key.mT * (scale or query.shape[-1] ** -0.5)
    indices = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    logits = score_mod(scores, *indices) if score_mod else scores
    logits = logits.masked_fill(~mask_mod(*indices), -torch.inf) if mask_mod else logits
    is_empty = (logits == -torch.inf).all(-1)
    logsumexp = logits.masked_fill(is_empty[..., None], 0).logsumexp(-1).masked_fill(is_empty, -torch.inf)
    return torch._safe_softmax(logits, -1) @ value, logsumexp, logits.detach().amax(-1)


def attend(query, key, value, score_mod, block_mask, scale):
    aux = AuxRequest(lse=True, max_scores=True)
    out, statistics = flex_attention(query, key, value, score_mod, block_mask, scale, enable_gqa=True, return_aux=aux)
    return out, *statistics


def check(functions, inputs, *, run=None, trains=True, block=128, scale=None, learned=(), block_mask=None):
    """`functions(to, *learned)` gives score_mod and mask_mod, and `to` moves a tensor. Returns the ops that ran."""
    run, (batch, heads, queries, _) = run or torch.compile(attend, fullgraph=True), inputs[0].shape
    ours = [tensor.to("ocl").requires_grad_(trains) for tensor in (*inputs, *learned)]
    exact = [tensor.double().requires_grad_(trains) for tensor in (*inputs, *learned)]
    seeds = [torch.randn(batch, heads, queries, *last).to(inputs[0].dtype) for last in (inputs[2].shape[3:], ())]

    def with_gradients(results, leaves):
        given = [seed.to(result) for seed, result in zip(seeds, results, strict=False)]
        return [*results, *(torch.autograd.grad(results[:2], leaves, given) if trains else ())]

    with on_device_only():
        score_mod, mask_mod = functions(lambda tensor: tensor.to("ocl"), *ours[3:])
        if mask_mod and not block_mask:
            block_mask = create_block_mask(mask_mod, batch, heads, queries, inputs[1].shape[2], "ocl", block)
        with torch_ocl.profile() as profile:
            actual = with_gradients(run(*ours[:3], score_mod, block_mask, scale), ours)
    on_host = functions(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor, *exact[3:])
    errors = []
    for found, expected in zip(actual, with_gradients(formula(*exact[:3], *on_host, scale), exact), strict=True):
        assert found.shape == expected.shape
        assert torch.equal(found.cpu() == -torch.inf, expected == -torch.inf)
        errors.append(relative_error(found.cpu().nan_to_num(torch.nan, neginf=0), expected.nan_to_num(neginf=0)))
    assert all(error < TOLERANCES[inputs[0].dtype] for error in errors), errors
    return {row.name for row in profile.by_op() if row.launches}


def everything(length, heads):
    """A soft cap, ALiBi and a table; a window within documents that differ by batch; some rows with no keys at all."""
    slopes, table = torch.rand(heads) / 64, torch.randn(heads, 9)
    documents = torch.rand(2, length).lt(0.01).cumsum(1)

    def functions(to):
        own_slopes, own_table, own_documents = map(to, (slopes, table, documents))

        def score_mod(score, b, h, q, k):
            return 4 * torch.tanh(score / 4) - own_slopes[h] * (q - k).abs() + own_table[h, (k - q) // 3 % 9 - 9]

        def mask_mod(b, h, q, k):
            return (own_documents[b, q] == own_documents[b, k]) & (q - k <= 150 + h) & (k - q < 140) & (q % 50 != 7)

        return score_mod, mask_mod

    return functions


def causal(to):
    return None, lambda b, h, q, k: q >= k


@pytest.mark.parametrize(
    ("name", "dtype", "trains"),
    [
        ("vectors", F32, True),
        ("tiles", F32, False),
        *(pytest.param(name, F32, True, marks=slow) for name in ("tiles", "unrolled", "wgmma")),
        *(pytest.param(name, BF16, True, marks=slow) for name in ("vectors", "mma", "wgmma")),
    ],
    ids=str,
)
def test_every_option_at_once_on_random_lengths(name, dtype, trains):
    draw, run = random.Random(name), torch.compile(attend, fullgraph=True, dynamic=name == "vectors")
    with running_on(name):
        for _ in range(2 if name == "vectors" else 1):
            queries, keys = draw.randint(130, 330), draw.randint(130, 330)
            inputs = operands(2, 4, 2, queries, keys, 16, 24, dtype)
            ran = check(everything(400, 4), inputs, run=run, trains=trains, scale=0.3, block=64)
            assert len(ran & FUSED) == 1 + trains


@slow
@pytest.mark.parametrize("block", [128, (24, 40)], ids=["aligned", "straddling"])
@pytest.mark.parametrize("name", ["tiles", "mma", "wgmma"])
def test_a_mask_alone(name, block):
    """Whole blocks of queries and of keys meet nothing, and other ones in each head."""

    def functions(to):
        return None, lambda b, h, q, k: q - 130 * h >= k

    with running_on(name):
        assert check(functions, operands(1, 2, 1, 270, 400, 64, dtype=BF16), block=block) >= FUSED


@pytest.mark.parametrize("kind", ["cpu", pytest.param("gpu", marks=slow)])
def test_decoding(kind):
    def functions(to):
        offset = to(torch.tensor(2900))
        return (
            lambda s, b, h, q, k: s + (k - q - offset) / 512,
            lambda b, h, q, k: ((q + offset - k).abs() < 300) & (h > 0),
        )

    with limited(kind=kind):
        assert "ocl::flex_attention" in check(functions, operands(2, 2, 1, 3, 4000), trains=False)


@pytest.mark.parametrize("queries", [2, pytest.param(192, marks=slow)])
def test_only_listed_blocks_are_read(queries):
    """They may come in any order, and a full one is not shown to mask_mod."""
    listed = torch.tensor([3, 0, 1, 2], dtype=torch.int32, device="ocl").view(1, 1, 1, 4)
    counts = torch.ones(1, 1, 1, dtype=torch.int32, device="ocl")
    block_mask = BlockMask.from_kv_blocks(
        counts, listed, counts, listed.roll(-1, -1), (192, 64), lambda b, h, q, k: k % 2 == 0, (queries, 256)
    )

    def run(query, key, value, *rest):
        is_skipped = (torch.arange(256, device="ocl")[:, None] - 64).floor_divide(128) == 0
        return torch.compile(attend)(query, *(x.masked_fill(is_skipped, torch.nan) for x in (key, value)), *rest)

    def functions(to):
        return None, lambda b, h, q, k: (k < 64) | (k >= 192) & (k % 2 == 0)

    check(functions, operands(1, 2, 2, queries, 256), run=run, trains=False, block_mask=block_mask)


@pytest.mark.parametrize("queries", [2, pytest.param(40, marks=slow)])
def test_bad_indices_and_zero_divisors_raise(queries):
    inputs = [tensor.to("ocl") for tensor in operands(1, 2, 2, queries, 40)]
    places, table, divisor = torch.arange(40, device="ocl"), torch.randn(40).to("ocl"), torch.tensor(2, device="ocl")
    compiled = torch.compile(lambda: flex_attention(*inputs, lambda s, b, h, q, k: s + table[places[k] // divisor]))
    expected = compiled().cpu()
    for bad in 1 << 40, 80, -81:
        places[5] = bad
        with pytest.raises(IndexError, match="flex_attention: index out of range"):
            compiled().cpu()
    places[5] = 5
    divisor.zero_()
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled().cpu()
    divisor.fill_(2)
    assert torch.equal(compiled().cpu(), expected)


def with_learned(to, table, gain):
    return lambda s, b, h, q, k: s * gain + table[h, (q - k).clamp(-4, 4)], causal(to)[1]


@slow
def test_captured_tensors_get_gradients():
    ran = check(with_learned, operands(2, 2, 1, 40, 50), learned=[torch.randn(2, 9), torch.tensor(0.7)], block=16)
    assert ran & FUSED == {"ocl::flex_attention"}


@slow
def test_uncompiled():
    def functions(to, table):
        return with_learned(to, table, 0.7)

    assert not check(functions, operands(2, 2, 1, 20, 30), run=attend, learned=[torch.randn(2, 9)]) & FUSED


@slow
@pytest.mark.parametrize("dtype", [F32, torch.float64], ids=str)
def test_what_has_no_kernel_runs_unfused(dtype):
    places = torch.randn(50, 3)

    def functions(to):
        def score_mod(score, b, h, q, k):
            result = score.sin() * torch.tensor(2.0, device=score.device)
            result -= (own[q] * own[k]).sum(-1)
            return result

        own = to(places)
        return score_mod, causal(to)[1]

    if dtype == F32 or torch.ocl.get_device_properties().fp64:
        inputs = operands(2, 2, 1, 40, 50, dtype=dtype)
        assert not check(functions if dtype == F32 else causal, inputs, block=16) & FUSED


@slow
def test_ways_to_write_the_functions():
    bias, kept = torch.randn(3, 2, 40, 50), torch.rand(50, 2) < 0.8

    def functions(to):
        own_bias, own_kept = to(bias), to(kept)

        def score_mod(score, b, h, q, k):
            steep = torch.where(score > 0, score * 2, score.exp() - 1) + score.detach() * (h + 1).sqrt().exp2() / 8
            chained = own_bias[b][h][q][k] if own_bias.is_ocl else own_bias[b, h, q, k]
            return steep + chained + own_bias.cos()[0, h, 3, k] + torch.where(q > k, 0.5, -1.0)

        def in_place(b, h, q, k):
            allowed = q + own_kept.shape[0] // 5 >= k
            allowed &= own_kept[k, 1]
            return allowed

        return score_mod, and_masks(in_place, noop_mask) if own_bias.is_ocl else in_place

    run = torch.compile(attend, fullgraph=True, dynamic=True)
    assert check(functions, operands(3, 2, 2, 40, 50, 12, key_batch=1), run=run, block=16) >= FUSED


@slow
def test_without_a_block_mask_and_with_steep_scores():
    def functions(to):
        return lambda s, b, h, q, k: torch.where(q > 36, s + 200, s + (q - k).clamp(min=0).log1p()), None

    with torch_ocl.verify():
        assert check(functions, operands(2, 2, 2, 37, 50)) >= FUSED


@slow
@pytest.mark.parametrize("mode", ["eager", "default", "reduce-overhead"])
def test_autocast_and_checkpoints(mode):
    def model(*arguments):
        with torch.autocast("ocl", BF16):
            results = checkpoint(attend, *(x.float() for x in arguments[:3]), *arguments[3:], use_reentrant=False)
        assert results[0].dtype == BF16
        return results

    inputs = operands(1, 2, 2, 40, 40, dtype=BF16)
    run = model if mode == "eager" else torch.compile(model, fullgraph=True, mode=mode)
    assert (check(causal, inputs, run=run) >= FUSED) == (mode != "eager")
    if mode == "reduce-overhead":
        query, key, value = (tensor.to("ocl") for tensor in inputs)
        for shift in range(4):
            block_mask = create_block_mask(causal(None)[1], 1, 2, 40, 40, "ocl")
            out = run(query + shift, key, value, None, block_mask, None)[0]
            exact = [tensor.double() for tensor in (inputs[0] + shift, *inputs[1:])]
            assert relative_error(out, formula(*exact, *causal(None))[0]) < TOLERANCES[BF16]


@slow
def test_python_numbers_may_change_between_calls():
    def model(query, key, value, window, gain):
        def score_mod(score, b, h, q, k):
            return torch.where((q - k).abs() <= window, score, -torch.inf)

        return flex_attention(query, key, value, score_mod, scale=gain)

    inputs, compiled = operands(1, 2, 2, 3, 40), torch.compile(model, fullgraph=True)
    for window, gain in (3, 0.5), (5, 0.75), (9, 0.25):
        with on_device_only(), torch_ocl.profile() as profile:
            out = compiled(*(tensor.to("ocl") for tensor in inputs), window, gain)
        assert "ocl::flex_attention" in {row.name for row in profile.by_op()}
        assert relative_error(out, model(*(tensor.double() for tensor in inputs), window, gain)) < TOLERANCES[F32]


@slow
@pytest.mark.parametrize("context", [torch_ocl.verify, lambda: exclude(Key.KERNEL)], ids=["verify", "no_kernels"])
def test_the_program_also_runs_in_plain_ops(context):
    inputs = [tensor.to("ocl").requires_grad_() for tensor in operands(2, 4, 2, 70, 90)]
    score_mod, mask_mod = everything(90, 4)(lambda tensor: tensor.to("ocl"))
    block_mask, run = create_block_mask(mask_mod, 2, 4, 70, 90, "ocl", 32), torch.compile(attend, fullgraph=True)

    def outcome():
        results = run(*inputs, score_mod, block_mask, None)
        return [*results, *torch.autograd.grad(results[:2], inputs, [torch.ones_like(x) for x in results[:2]])]

    expected = outcome()
    with context():
        torch.testing.assert_close(outcome(), expected)


def plans(device, dtype, size):
    """With a soft cap, ALiBi and documents."""
    slopes, documents = torch.ones(4), torch.zeros(1024, dtype=torch.long)
    score, gradient, indices = torch.zeros(()), torch.zeros(()), torch.zeros(4, dtype=torch.int32).unbind()
    index = torch.ops.aten.index

    def score_mod(score, b, h, q, k, slopes):
        return (score / 30).tanh() * 30 + index(slopes, [h]) * (k - q)

    def slope(score, b, h, q, k, gradient):
        return torch.ops.aten.tanh_backward(gradient, (score / 30).tanh())

    def mask_mod(b, h, q, k, documents):
        return (q >= k) & (index(documents, [q]) == index(documents, [k]))

    translation = Translation(torch.device("cpu"), True)
    translation.add_mask(make_fx(mask_mod)(*indices, documents), [documents])
    translation.add_score(make_fx(score_mod)(score, *indices, slopes), [slopes])
    translation.add_gradient(make_fx(slope)(score, *indices, gradient), [])
    tensors = torch.empty(2, 4, 1024, size, dtype=dtype), torch.empty(2, 4, 1024), torch.empty(1, 1, 8, 8).byte()
    x, logsumexp, states, captured = Slots().describe([*tensors, translation.captured])
    functions = states, (128, 128), Scalar.of(0.1, 0, []), translation.text, captured, ()
    p, back = Builder(device), Builder(device)
    results = ops.forward(p, x, x, x, *functions), ops.backward(back, x, x, x, x, *functions, x, logsumexp, None)
    return p.finish(*results[0]), back.finish(*results[1])


@slow
@test_ptx.pytestmark[1]
@pytest.mark.parametrize(("isa", "dtype", "size"), [(86, BF16, 64), (90, BF16, 64), (90, BF16, 128), (90, F32, 64)])
def test_assembles_for_nvidia_without_serializing_wgmma(isa, dtype, size, tmp_path):
    test_ptx.assert_assembles(plans(card(isa), dtype, size), card(isa), tmp_path)
