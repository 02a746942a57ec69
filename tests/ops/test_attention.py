"""Fused attention against a float64 formula, with every back end.

Programs are slow to build, so quick tests share a few of them: sizes vary freely, while head sizes and options do not.
"""

import math
import random
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu, card, matrix_units, moved, on_device_only, relative_error
from torch.nn.attention import SDPBackend, sdpa_kernel

import torch_ocl
from torch_ocl.attention.dropout import kept_mask
from torch_ocl.attention.solvers import plain
from torch_ocl.dispatch.keys import Key, exclude
from torch_ocl.ops.attention import fused
from torch_ocl.plan import Builder, Capabilities, Declined, Settings
from torch_ocl.plan.specs import Slots
from torch_ocl.runtime import settings
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.native import core
from torch_ocl.targets.profiles import profiles
from torch_ocl.tuning import choice

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
TOLERANCES = {F32: 1.5e-6, F16: 1e-3, BF16: 6e-3}
slow = pytest.mark.slow


@contextmanager
def running_on(name):
    """By the estimates alone, since a find-db might prefer another back end."""
    kinds = {"vectors": "cpu", "tiles": "gpu", "unrolled": "gpu"}
    device = limited(kind=kinds[name], matrix_units="none") if name in kinds else matrix_units(name)
    # Any device can run both forms of the tiles.
    ample = {"tiles": math.inf, "unrolled": 0}.get(name, plain.AMPLE_REGISTERS)
    form = mock.patch.object(plain, "AMPLE_REGISTERS", ample)
    core.clear_routes()
    with device, form, mock.patch.object(choice, "_goes_by_estimates", return_value=True):
        yield


def operands(batch, heads, key_heads, queries, keys, size, value_size=None, dtype=torch.float32):
    shapes = (queries, heads, size), (keys, key_heads, size), (keys, key_heads, value_size or size)
    return [torch.randn(batch, *shape).to(dtype).transpose(1, 2) for shape in shapes]


def formula(query, key, value, bias=None, *, is_causal, scale, kept):
    key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], 1) for tensor in (key, value))
    logits = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if bias is not None:
        logits = logits + bias
    if is_causal:
        logits = logits + torch.full(logits.shape[-2:], -torch.inf).triu(1)
    return torch._safe_softmax(logits, -1) * kept @ value


def attend(*inputs, **options):
    if len(inputs) == 4 and options["is_causal"]:  # newer versions refuse the two together, before they reach us
        return torch.ops.aten._scaled_dot_product_fused_attention_overrideable(*inputs, **options)[0]
    return F.scaled_dot_product_attention(*inputs, **options, enable_gqa=True)


def errors(*inputs, mask=None, dropout=0.0, is_causal=False, scale=None, backward=True):
    """Of the result and of each input's gradient. A `mask` is a bias that gets none."""
    ours = [moved(tensor, "ocl").requires_grad_() for tensor in inputs]
    exact = [tensor.double().requires_grad_() for tensor in inputs]
    with on_device_only():
        masks = [] if mask is None else [moved(mask, "ocl")]
        out = attend(*ours, *masks, dropout_p=dropout, is_causal=is_causal, scale=scale)
        node, kept = out.grad_fn, 1
        assert "Overrideable" in node.name()
        if dropout:
            kept = kept_mask(node._saved_philox_seed.cpu(), node._saved_philox_offset.cpu(), dropout).double()
            kept /= 1 - dropout
        grad_out = torch.randn(out.shape).to(out.dtype)
        actual = [out, *(torch.autograd.grad(out, ours, grad_out.to("ocl")) if backward else ())]
    reference = formula(*exact, *(mask.double() for _ in masks), is_causal=is_causal, scale=scale, kept=kept)
    expected = [reference, *torch.autograd.grad(reference, exact, grad_out.double())]
    return [relative_error(*pair) for pair in zip(actual, expected[: len(actual)], strict=True)]


def assert_accurate(*inputs, tolerance=None, **options):
    found = errors(*inputs, **options)
    assert all(error < (tolerance or TOLERANCES[inputs[0].dtype]) for error in found), (found, inputs[0].shape)


def awkward_bias(*sizes, dtype=torch.float32):
    """With holes, and one row that is masked out altogether."""
    bias = torch.randn(sizes).masked_fill(torch.rand(sizes) < 0.2, -torch.inf)
    bias[..., sizes[-2] // 2, :] = -torch.inf
    return bias.to(dtype)


@pytest.mark.parametrize(
    ("name", "backward"),
    [
        *(("vectors", True), ("tiles", False), ("wgmma", False)),
        *(pytest.param(name, True, marks=slow) for name in ("tiles", "unrolled", "wgmma")),
    ],
)
def test_every_option_at_once_on_random_lengths(name, backward):
    draw = random.Random(name)
    with running_on(name):
        for _ in range(2 if name == "wgmma" else 8):
            queries, keys, key_heads = draw.randint(5, 200), draw.randint(3, 200), draw.choice([1, 2])
            inputs = *operands(2, 2, key_heads, queries, keys, 32, 24), awkward_bias(2, 2, queries, keys)
            assert_accurate(*inputs, dropout=0.25, is_causal=True, backward=backward)


@slow
@pytest.mark.parametrize(
    ("name", "size", "dtype"),
    [
        *(("vectors", 5, F32), ("vectors", 80, F16), ("vectors", 128, BF16), ("vectors", 512, F32)),
        *(("tiles", 64, F16), ("tiles", 80, BF16), ("tiles", 256, F32), ("tiles", 512, F32)),
        *(("tiles", 40, F32), ("tiles", 128, F16), ("unrolled", 64, F16), ("unrolled", 80, F32)),
        *(("mma", 64, BF16), ("mma", 80, F16)),
        *(("wgmma", 64, BF16), ("wgmma", 80, F32), ("wgmma", 128, F16), ("wgmma", 256, BF16)),
    ],
    ids=str,
)
def test_head_sizes_and_dtypes(name, size, dtype):
    with running_on(name):
        assert_accurate(*operands(1, 2, 1, 133, 70, size, dtype=dtype), is_causal=size % 128 == 0)


@slow
@pytest.mark.parametrize(("name", "dtype"), [("mma", BF16), ("wgmma", F16)], ids=str)
def test_every_option_in_sixteen_bits(name, dtype):
    with running_on(name):
        for keys in (136, 77):
            bias = awkward_bias(2, 2, 100, keys, dtype=dtype)
            assert_accurate(*operands(2, 2, 1, 100, keys, 64, dtype=dtype), bias, dropout=0.25, is_causal=True)


@slow
def test_precision_levels_keep_their_bounds_and_differ():
    inputs, worst = operands(1, 1, 1, 100, 100, 64), []
    with running_on("wgmma"):
        for level in ("highest", "high", "default"):
            with settings.scoped(precision=level):
                worst.append(max(errors(*inputs)))
    assert worst[0] < 1.5e-6 < worst[1] < 2e-5 < 1e-3 < worst[2] < 8e-3


@slow
def test_emulated_passes_are_real():
    with settings.scoped(emulate_passes=True, precision="default"):
        for queries in (1, 20):
            assert 1e-3 < min(errors(*operands(1, 2, 2, queries, 30, 32))) < 8e-3


@pytest.mark.parametrize(
    ("limit", "size"),
    [
        ("work_group=64", 72),
        *(pytest.param(f"work_group={items}", size, marks=slow) for items in (64, 128) for size in (24, 64, 200, 512)),
        pytest.param("work_group=128", 128, marks=slow),
        pytest.param("work_group=16", 64, marks=slow),
        *(pytest.param("registers=64", size, marks=slow) for size in (32, 128)),
    ],
)
def test_lesser_gpus(limit, size):
    name, _, amount = limit.partition("=")
    with running_on("tiles"), limited(**{name: int(amount)}):
        inputs = *operands(1, 2, 1, 70, 83, size), awkward_bias(1, 2, 70, 83)
        assert_accurate(*inputs, dropout=0.25, is_causal=True)
        assert_accurate(*operands(1, 2, 2, 2, 300, size), backward=False)


@slow
def test_rows_beyond_the_last_query_add_nothing():
    """They would overflow if they took the last query's logsumexp, but not its logits."""
    query, key, value = operands(1, 2, 1, 9, 11, 32)
    query[..., 0], key[..., 0] = 30, -30
    with running_on("tiles"):
        assert_accurate(query, key, value, tolerance=1e-3)


def test_too_small_a_work_group_is_declined():
    with pytest.raises(Declined, match="16 work-items"):
        plans(Capabilities(work_group=8), 100, 100)


@slow
@pytest.mark.filterwarnings("ignore:There is a performance drop")  # on the CPU
def test_per_sample_gradients_under_vmap():
    gradients = torch.vmap(torch.func.grad(lambda x: F.scaled_dot_product_attention(x, x, x).sum()))
    samples = torch.randn(3, 1, 2, 9, 8)
    torch.testing.assert_close(gradients(samples.to("ocl")).cpu(), gradients(samples))


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 300), (4, 70)])
def test_decoding(kernel_kind, queries, keys):
    inputs, mask = operands(2, 4, 2, queries, keys, 32), torch.rand(2, 1, queries, keys) < 0.7
    mask[0, 0, 0] = False
    assert_matches_cpu(F.scaled_dot_product_attention, *inputs, mask, enable_gqa=True)


@pytest.mark.parametrize(
    ("heads", "size", "keys", "dtype"), [(14, 80, 601, torch.bfloat16), (8, 32, 70, torch.float32)]
)
def test_decoding_with_heads_that_share_their_keys(kernel_kind, heads, size, keys, dtype):
    inputs, bias = operands(3, heads, 2, 2, keys, size), torch.randn(3, heads, 2, keys)
    inputs = [x.detach().to(dtype) for x in (*inputs, bias)]
    out = F.scaled_dot_product_attention(*(x.to("ocl") for x in inputs), enable_gqa=True)
    exact = F.scaled_dot_product_attention(*(x.double() for x in inputs), enable_gqa=True)
    assert relative_error(out, exact) < max(torch.finfo(dtype).eps / 2, 1e-6)


@pytest.mark.parametrize("sizes", [(9, 11), (1, 11), (9, 1), (2, 1, 11), (3, 1, 9, 11), (1, 2, 9, 11)])
def test_a_bias_broadcasts_and_gets_its_gradient(sizes):
    inputs, bias = operands(3, 2, 2, 9, 11, 32), torch.randn(sizes[::-1]).permute(*reversed(range(len(sizes))))
    found = errors(*inputs, bias)
    # A bias that is the same for every key has no gradient, and so no relative error.
    assert all(error < 1.5e-6 for error in (found[:4] if sizes[-1] == 1 else found))


def test_a_row_masked_with_the_lowest_float_is_an_average():
    bias = torch.zeros(3, 2, 9, 11)
    bias[:, :, 4] = bias[:, :, :, 7] = torch.finfo(torch.float32).min
    assert_accurate(*operands(3, 2, 2, 9, 11, 32), bias)


@pytest.mark.parametrize("scale", [-0.3, 0.01, 40.0])
def test_scales(scale):
    assert_accurate(
        *operands(1, 2, 2, 60, 40, 32), torch.zeros(1, 2, 60, 40), scale=scale, tolerance=1e-4 if scale > 1 else None
    )


def test_odd_and_unaligned_rows_are_copied():
    query, key, value = operands(1, 2, 2, 9, 11, 31)
    assert_accurate(query[..., 1:], key[..., :30], value.mT.contiguous().mT, torch.randn(1, 2, 9, 11))


def blocky_mask(draw, batch, queries, keys):
    """Stretches that are hidden, left alone, lowered or noisy, with borders anywhere."""
    mask = torch.zeros(batch, 1, queries, keys)
    for value in (torch.finfo(BF16).min, None, -torch.inf, -torch.inf):
        rows, columns = (slice(*sorted(draw.randint(0, 2 * size) for _ in range(2))) for size in (queries, keys))
        part = mask[draw.randrange(batch), 0, rows, columns]
        part.copy_(torch.randn(part.shape) if value is None else torch.tensor(value))
    mask[0, 0, :128, 64:] = mask[-1, 0, 128:] = -torch.inf  # whole blocks, and whole rows of them
    return mask


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("vectors", F32), *(pytest.param(*case, marks=slow) for case in (("tiles", F32), ("mma", BF16), ("wgmma", BF16)))],
    ids=str,
)
def test_the_blocks_that_a_mask_hides_are_skipped(name, dtype, monkeypatch):
    monkeypatch.setattr(fused, "WORTH_A_TABLE", 0)
    draw = random.Random(name)
    with running_on(name), torch_ocl.profile() as profile:
        for queries, rows, keys in (270, 270, 200), (150, 1, 264), (40, 40, 131):
            mask = blocky_mask(draw, 2, rows, keys).to(dtype)
            assert_accurate(*operands(2, 4, 2, queries, keys, 32, dtype=dtype), mask=mask, dropout=0.25)
        query, key, value = operands(1, 4, 2, 70, 264, 32, dtype=dtype)
        value[:, :, 256:] = torch.nan
        seen = attend(*(moved(x, "ocl") for x in (query, key, value, torch.arange(264)[None] < 100)), is_causal=False)
    core.clear_routes()
    assert seen.isfinite().all()
    launches = {row.name: row.launches for row in profile.by_kernel()}
    assert launches["attention/attention_mask_states.cl"] == 7


def test_nan_reaches_only_the_rows_that_see_it():
    query, key, value = operands(1, 2, 2, 9, 11, 32)
    query[0, 0, 3, 5] = key[0, 1, 2, 0] = torch.nan
    out = F.scaled_dot_product_attention(*(tensor.to("ocl") for tensor in (query, key, value, torch.zeros(9, 11))))
    assert out.cpu().isnan().all(-1).tolist() == [[[row == 3 for row in range(9)], [True] * 9]]


@pytest.mark.parametrize(
    ("name", "size", "level"),
    [
        ("wgmma", 64, "highest"),
        pytest.param("wgmma", 128, "highest", marks=slow),
        pytest.param("wgmma", 64, "default", marks=slow),
        pytest.param("mma", 64, "high", marks=slow),
        pytest.param("tiles", 64, "highest", marks=slow),
    ],
)
def test_infinities_and_the_largest_floats_come_out_as_in_fp32(name, size, level):
    query, key, value = operands(1, 3, 3, 20, 22, size)
    value[0, 0, 4, 1], value[0, 0, 9, 2] = torch.inf, -torch.inf
    query[0, 1, :, 0], key[0, 1, 5, 0] = 1, -torch.inf  # no query attends to this key
    value[0, 2, 7, 3] = torch.finfo(F32).max
    key[0, 2, 7] = 0
    query[0, 2, :, 0], key[0, 2, 8, 0] = 1, 40  # another key has the peak, so that the sum stays finite
    with running_on(name), torch.backends.ocl.mat_mul_precision(level), on_device_only():
        out = F.scaled_dot_product_attention(*(tensor.to("ocl") for tensor in (query, key, value))).cpu()
    expected = formula(query, key, value, is_causal=False, scale=None, kept=1)
    assert expected.isinf().sum() == 40 and not expected.isnan().any()
    tolerance = {"default": 5e-2, "high": 2e-4, "highest": 1e-5}[level]
    torch.testing.assert_close(out, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1)])
def test_results_follow_a_fused_projection(order):
    def attend(projected, mask):
        query, key, value = projected.permute(3, *(order.index(dim) for dim in range(3)), 4)
        return F.scaled_dot_product_attention(query, key, value, mask)

    projected = torch.randn(*((3, 2, 9)[dim] for dim in order), 3, 32, requires_grad=True)
    assert_matches_cpu(attend, projected, torch.rand(9, 9) < 0.8, rtol=1e-5, atol=1e-5)


def dropped(probability):
    """Which weights dropout took: uniform weights, times an identity matrix."""
    query, bias = torch.zeros(2, 2, 4000, 32), torch.zeros(4000, 24)
    value = torch.eye(24).expand(2, 2, 24, 24)
    inputs = (tensor.to("ocl") for tensor in (query, query[:, :, :24], value, bias))
    return attend(*inputs, dropout_p=probability, is_causal=True).cpu()[:, :, 24:] == 0


def test_dropout_is_seeded_and_uncorrelated():
    first, second = dropped(0.1), dropped(0.1)
    torch.manual_seed(0)
    assert torch.equal(dropped(0.1), first)
    assert dropped(1.0).all()
    centred = (first.double() - 0.1) / 0.3
    others = [centred.roll(1, dim) for dim in range(4)] + [(second.double() - 0.1) / 0.3]
    square = centred.roll(1, 2) * centred.roll(1, 3) * centred.roll((1, 1), (2, 3))
    for other in (1, *others, square):
        assert (centred * other).mean().abs() < 5 * (2 / centred.numel()) ** 0.5


def backend(*inputs, **options):
    return SDPBackend(torch._fused_sdp_choice(*(tensor.to("ocl") for tensor in inputs), **options))


@pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")
def test_the_choice_of_back_end():
    inputs = operands(1, 4, 2, 5, 5, 8)
    assert backend(*inputs, enable_gqa=True) == SDPBackend.OVERRIDEABLE
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        assert backend(*inputs, enable_gqa=True) == SDPBackend.OVERRIDEABLE
    for context in (sdpa_kernel(SDPBackend.MATH), exclude(Key.KERNEL), exclude(Key.KERNEL | Key.COMPOUND)):
        with context:
            assert backend(*inputs, enable_gqa=True) == SDPBackend.MATH
    for unfit in (
        [tensor[0] for tensor in inputs],
        operands(1, 1, 1, 5, 5, 520),
        operands(1, 1, 1, 5, 5, 8, dtype=torch.double),
    ):
        assert backend(*unfit, enable_gqa=True) == SDPBackend.MATH


@pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")
def test_a_repeated_call_follows_what_has_changed():
    def is_fused(*inputs):
        with torch_ocl.profile() as profile:
            F.scaled_dot_product_attention(*inputs)
        return any("overrideable" in call.op for call in profile.calls)

    query, key, value = (tensor.to("ocl") for tensor in operands(1, 2, 2, 1, 1, 8))
    for context in (sdpa_kernel(SDPBackend.MATH), exclude(Key.KERNEL)):
        assert is_fused(query, key, value)
        with context:
            assert not is_fused(query, key, value)
    assert is_fused(query, key, value)
    assert not is_fused(query.requires_grad_(), key, value)


@pytest.mark.parametrize(
    ("key", "mask", "message"),
    [((1, 2, 5, 8), (5, 5), "must match the size"), ((1, 4, 5, 8), (5, 6), "must match the")],
)
def test_wrong_sizes_raise(key, mask, message):
    query, key, mask = (torch.randn(sizes).to("ocl") for sizes in ((1, 4, 5, 8), key, mask))
    with pytest.raises(RuntimeError, match=message):
        F.scaled_dot_product_attention(query, key, key, mask)


@slow
@pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")
def test_the_decompositions_match_the_kernels():
    inputs = [
        tensor.to("ocl").requires_grad_() for tensor in (*operands(2, 2, 1, 9, 11, 32, 24), awkward_bias(2, 2, 9, 11))
    ]
    attend = torch.ops.aten._scaled_dot_product_fused_attention_overrideable
    with exclude(Key.KERNEL):
        out, *rest = attend(*inputs, 0.25, True)
        grad_out = torch.randn(out.shape).to("ocl")
        unfused = torch.autograd.grad(out, inputs, grad_out, retain_graph=True)
    kept = kept_mask(rest[5].cpu(), rest[6].cpu(), 0.25) / 0.75
    torch.testing.assert_close(
        out.cpu(), formula(*(tensor.cpu() for tensor in inputs), is_causal=True, scale=None, kept=kept)
    )
    for ours, theirs in zip(torch.autograd.grad(out, inputs, grad_out), unfused, strict=True):
        torch.testing.assert_close(ours.cpu(), theirs.cpu())


def plans(device, queries, keys, size=64, dtype=torch.float32):
    sizes = [(2, length, 4, size) for length in (queries, keys, keys)]
    inputs = Slots().describe([torch.empty(shape, dtype=dtype, device="meta").transpose(1, 2) for shape in sizes])
    dropout = Slots().describe(torch.tensor(0.0))
    p, back = Builder(device, Settings()), Builder(device, Settings())
    results = fused.forward(p, *inputs, None, dropout, False, False, scale=None)
    saved = (inputs[0], replace(results[1], memory=inputs[0].memory), *results[2:6])
    gradients = fused.backward(
        back, inputs[0], *inputs, None, (True,) * 4, *saved, dropout, False, None, None, scale=None
    )
    return p.finish(*results), back.finish(*gradients)


DEVICES = [
    Capabilities(),
    Capabilities(kind="cpu"),
    card(86),
    card(90),
]


@pytest.mark.parametrize("device", DEVICES)
def test_workspace_is_linear_and_decoding_is_one_launch(device):
    for short, long in zip(plans(device, 1024, 1024), plans(device, 4096, 4096), strict=True):
        assert long.workspace == 4 * short.workspace
    assert len(plans(device, 1, 500)[0].launches) == 1


LESSER_GPUS = [
    *(replace(device, work_group=items) for device in (Capabilities(), card(75)) for items in (64, 128)),
    *(replace(profile.capabilities, matrix_units="none") for profile in profiles().values()),
]


@pytest.mark.parametrize("device", DEVICES + LESSER_GPUS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_head_size_fits_the_device(device, dtype):
    for size in (8, 32, 40, 64, 96, 128, 200, 256, 512):
        for outer_tensors, plan in enumerate(plans(device, 100, 100, size, dtype), 1):
            tilings = [dict(launch.kernel.constants).get("tiling") for launch in plan.launches]
            for tiling in filter(None, tilings):
                limit = 227 << 10 if tiling.instruction == "wgmma" else device.local_memory
                assert tiling.head >= size and tiling.items <= device.work_group
                assert tiling.local_bytes(outer_tensors) <= limit


def test_long_work_is_split_into_launches(monkeypatch):
    launches = plans(Capabilities(), 1 << 16, 1 << 16)[0].launches
    assert len(launches) > 10
    monkeypatch.setattr("torch_ocl.attention.blocks._groups_per_launch", lambda *_: 5)
    assert_accurate(*operands(3, 2, 2, 101, 103, 32), torch.randn(3, 2, 101, 103))


@slow
def test_a_long_cache_is_decoded_in_parts():
    bias = torch.randn(1, 1, 2, 2200)
    bias[..., :700] = bias[..., 1, :] = -torch.inf
    with limited(kind="gpu"):
        assert_accurate(*operands(1, 1, 1, 2, 2200, 32), bias)
