"""Sums, products and moments against float64, where a narrow or regrouped accumulator would go wrong."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from support import on_device_only, relative_error
from torch.utils._pytree import tree_map_only

import torch_ocl
from torch_ocl.runtime.limits import limited

slow = pytest.mark.slow
aten = torch.ops.aten

KINDS = {"cpu": {"kind": "cpu"}, "gpu": {"kind": "gpu", "fp64": False}}


def cases(quick, **functions):
    """`quick` lists the pairs of a name and a kind that are not slow."""
    return pytest.mark.parametrize(
        ("function", "kind"),
        [
            pytest.param(function, kind, id=f"{name}-{kind}", marks=() if f"{name}-{kind}" in quick.split() else slow)
            for name, function in functions.items()
            for kind in KINDS
        ],
    )


def outcomes(function, kind, *inputs):
    """On the device, and on the CPU in float64."""
    with limited(**KINDS[kind]), on_device_only():
        actual = function(*(x.to("ocl") for x in inputs))
    exact = function(*(x.double() if x.is_floating_point() else x for x in inputs))
    return tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), (actual, exact))


def assert_near_float64(function, kind, *inputs, rtol):
    actual, exact = outcomes(function, kind, *inputs)
    assert actual.dtype == inputs[0].dtype
    limits = torch.finfo(actual.dtype)
    torch.testing.assert_close(actual, exact.to(actual.dtype), rtol=rtol, atol=limits.tiny * limits.eps, equal_nan=True)


def gradient(function, x, scale=1):
    x = x.clone().requires_grad_()
    y = function(x)
    y.backward(torch.full_like(y, scale))
    return x.grad


def runs(*pairs):
    return torch.cat([torch.full([count], float(value)) for value, count in pairs])


def image(x):
    return x[:8].view(1, 2, 2, 2)


def table(x):
    return x[:8].view(2, 4)


def test_a_thousand_ones_add_up_in_bfloat16(kernel_kind):
    zeros, ones = torch.zeros(2, dtype=torch.bfloat16), torch.ones(1000, dtype=torch.bfloat16)
    with on_device_only():
        sums = zeros.to("ocl").scatter_add(0, torch.zeros(1000).long().to("ocl"), ones.to("ocl"))
    assert sums.tolist() == [1000, 0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, pytest.param(torch.float16, marks=slow)], ids=str)
@cases(
    "scatter_mean-cpu index_put-cpu put-cpu",
    large_table=lambda x, at: x.new_zeros(200_000).scatter_add(0, at, x),
    gapped_table=lambda x, at: x[:12].clone()[::3].index_add_(0, at, x),
    scatter_sum=lambda x, at: x[:2].scatter_reduce(0, at, x, "sum", include_self=False),
    scatter_mean=lambda x, at: x[:2].scatter_reduce(0, at, x * 64, "mean"),
    scatter_product=lambda x, at: x[:2].scatter_reduce(0, at, x, "prod"),
    index_mean=lambda x, at: x[:2].index_reduce(0, at, x * 64, "mean", include_self=False),
    index_product=lambda x, at: x[:2].index_reduce(0, at, x, "prod"),
    index_add_alpha=lambda x, at: x.new_zeros(1).index_add(0, at[:2], torch.cat([x[:1], -x[1:2]]) * 2**15, alpha=3),
    index_put=lambda x, at: x[:2].index_put((at,), x, accumulate=True),
    put=lambda x, at: x[:2].put(at, x, accumulate=True),
    embedding=lambda x, at: gradient(lambda w: F.embedding(at, w), table(x)),
    embedding_by_frequency=lambda x, at: gradient(lambda w: F.embedding(at, w, scale_grad_by_freq=True), table(x), 64),
    embedding_renorm=lambda x, at: F.embedding(at[:2], x[:128].view(2, 64) * 2**15, max_norm=1),
    bag_sum=lambda x, at: gradient(lambda w: F.embedding_bag(at.view(-1, 3), w, mode="sum"), table(x)),
    bag_mean=lambda x, at: gradient(lambda w: F.embedding_bag(at[None], w, mode="mean"), table(x), 2**-13),
    bag_max=lambda x, at: gradient(lambda w: F.embedding_bag(at.view(-1, 3), w, mode="max"), table(x)),
    bag_weights=lambda x, at: gradient(
        lambda scales: F.embedding_bag(
            at[None, :2], torch.cat([x[:1] * 512, x[:1] * -512, x[:1]])[None], mode="sum", per_sample_weights=scales
        ),
        x[None, :2],
        256,
    ),
    histc=lambda x, at: x.histc(2, 0, 4),
    cumsum=lambda x, at: x.cumsum(0),
    cumprod=lambda x, at: x.cumprod(0),
    dot=lambda x, at: x.dot(x),
    interpolation=lambda x, at: gradient(lambda x: F.interpolate(x, 70, mode="bilinear"), image(x)),
    padding=lambda x, at: gradient(lambda x: F.pad(x, [40] * 4, "replicate"), image(x)),
    grid_sample=lambda x, at: gradient(
        lambda y: F.grid_sample(y, x.view(1, 50, 30, 2) / 2, align_corners=True), image(x)
    ),
    average_pool=lambda x, at: gradient(lambda x: F.adaptive_avg_pool2d(x, 70), image(x)),
    max_pool=lambda x, at: gradient(lambda x: F.adaptive_max_pool2d(x, 70), image(x)),
    unfold=lambda x, at: gradient(lambda x: x.unfold(0, 1000, 1), x),
    fold=lambda x, at: F.fold(x[:625].expand(1, 625, 625), 49, 25),
    nll_loss=lambda x, at: gradient(lambda x: F.nll_loss(x, at.repeat(30)), x.repeat(30)[:, None], 1024),
    glu_jvp=lambda x, at: aten.glu_jvp(x[:50], x[:100] * 8, torch.cat([x[:50] * 0, x[:50]]), 0),
)
def test_a_16_bit_result_is_rounded_once(function, kind, dtype):
    x = (1 + torch.randn(3000) / 64).to(dtype)
    assert_near_float64(function, kind, x, torch.zeros(3000).long(), rtol=torch.finfo(dtype).eps)


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_ctc_loss_in_bfloat16(kind):
    def loss_and_gradient(x, targets):
        def loss(x):
            return F.ctc_loss(x, targets, [300, 250], [20, 15], reduction="none")

        return loss(x), gradient(loss, x)

    inputs = torch.randn(300, 2, 6).log_softmax(2).bfloat16(), torch.randint(1, 6, (2, 20))
    for actual, exact in zip(*outcomes(loss_and_gradient, kind, *inputs), strict=True):
        assert actual.dtype == torch.bfloat16 and relative_error(actual, exact) < 2**-8


FACTORS = [
    runs((0, 1), (1.5, 999)),
    runs((1e-30, 1), (1, 255), (1.5, 300)),
    runs((1e30, 1), (1, 255), (0.6, 260)),
    runs((1e30, 2), (1e-30, 2)),
    runs((1e-42, 1), (-1e30, 1), (0.9999, 100_000)),
    runs((-1.5, 300), (math.inf, 1), (0.5, 300), (0, 1), (2, 300)),
]


@cases("cumprod-cpu", cumprod=lambda x: x.cumprod(0), product=torch.prod)
def test_partial_products_neither_overflow_nor_drift(function, kind):
    for x in FACTORS:
        actual, _ = outcomes(function, kind, x)
        exact = x.double().cumprod(0).float()  # in order, as float64's own `prod` is not
        torch.testing.assert_close(actual, exact if actual.ndim else exact[-1], rtol=2e-7, atol=1e-44, equal_nan=True)


@pytest.mark.parametrize("kind", ["cpu", pytest.param("gpu", marks=slow)])
@pytest.mark.parametrize("length", [8, pytest.param(9, marks=slow)])
def test_short_products_of_extreme_factors(kind, length):
    """Each row's product is a power of two, a zero or an infinity, however far its partial products stray."""
    exponents = torch.tensor([-149, -126, -1, 0, 100, 127])[torch.randint(6, (3000, length))].sort().values
    x, exact = exponents.double().exp2().float(), exponents.sum(1).double().exp2().float()
    x[:2], exact[:2] = torch.tensor([[3e38], [1e-45]]), torch.tensor([0, math.inf])
    x[:2, -1] = exact[:2]
    with limited(kind=kind):
        assert torch.equal(x.to("ocl").prod(1).cpu(), exact)


@pytest.mark.parametrize("kind", ["cpu", pytest.param("gpu", marks=slow)])
def test_cumprod_of_a_random_walk_through_the_exponents(kind):
    rng = random.Random(0)
    for _ in range(10):
        exponents = torch.rand(rng.randint(2, 3000), rng.randint(1, 3)).double() * 120 - 60
        signs = torch.randint(2, exponents.shape) * 2 - 1
        assert_near_float64(
            lambda x: x.cumprod(0),
            kind,
            (signs * exponents.diff(dim=0, prepend=0 * exponents[:1]).exp2()).float(),
            rtol=2e-7,
        )


@cases(
    "",
    gradient=lambda x: gradient(lambda x: x.cumprod(0), x),
    elements=lambda x: x[:1].scatter_reduce(0, x.new_zeros(len(x) - 1).long(), x[1:], "prod"),
    rows=lambda x: (
        x[:1].repeat(1, 32).index_reduce(0, x.new_zeros(len(x) - 1).long(), x[1:, None].repeat(1, 32), "prod")
    ),
)
def test_other_products_of_small_and_then_large_factors(function, kind):
    for x in FACTORS[1], runs((0, 1), (0, 1), (1.5, 999)):
        assert_near_float64(function, kind, x, rtol=1e-6)


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_running_sums_neither_overflow_nor_lose_small_terms(kind):
    for x in (
        runs((-3e38, 1), (0, 255), (3e38, 2), (-3e38, 1), (1, 9)),
        runs((1e8, 1), (1, 600), (-1e8, 1), (1, 9)),
        runs((0.1, 100_000), (math.inf, 1), (1, 300), (-math.inf, 1), (1, 300)),
    ):
        assert_near_float64(lambda x: x.cumsum(0), kind, x, rtol=2e-7)


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_logcumsumexp_at_the_extremes(kind):
    x = runs((-math.inf, 600), (1e4, 300), (3e38, 5), (-3e38, 300), (math.inf, 300), (1, 300), (math.nan, 1), (1, 300))
    assert_near_float64(lambda x: x.logcumsumexp(0), kind, x, rtol=2e-7)


@cases("columns-cpu columns-gpu", columns=lambda x: x.view(-1, 4).var(0), deviation=lambda x: x.view(-1, 4).std(0))
def test_variance_beside_a_large_mean(function, kind):
    assert_near_float64(function, kind, torch.rand(5_000_000) + 1e5, rtol=1e-5)


@cases("variance-cpu", variance=lambda x: x.view(-1, 4).var(0), deviation=torch.std)
def test_squares_beyond_the_range_of_float32(function, kind):
    for scale in 1e-25, 1e-18, 1e18, 1e25:
        assert_near_float64(function, kind, torch.randn(20_000) * scale, rtol=1e-5)


def rstd_of_batch(x):
    return torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)[2]


@cases(
    "rows-cpu layer_norm-gpu",
    whole=lambda x: torch.stack(torch.var_mean(x)),
    rows=lambda x: x.var(1),
    short_rows=lambda x: x.view(-1, 64).var(1),
    gaps=lambda x: x[:, ::2].std(1),
    wide_columns=lambda x: x.T.contiguous().var(0),
    batch_norm=lambda x: rstd_of_batch(x[None]),
    small_planes=lambda x: rstd_of_batch(x.view(8, -1, 4).transpose(0, 1).contiguous()),
    layer_norm=lambda x: torch.native_layer_norm(x, x.shape[1:], None, None, 1e-5)[2],
    long_layer_norm=lambda x: torch.native_layer_norm(x.repeat(1, 4), [4 * x.shape[1]], None, None, 1e-5)[2],
)
def test_moments_of_a_large_mean_and_of_a_leading_outlier(function, kind):
    spiked = torch.full([8, 1 << 18], 0.1).index_fill(1, torch.tensor([0]), 1234.5)
    for x in torch.rand(8, 1 << 18) + 1e5, spiked:
        assert_near_float64(function, kind, x, rtol=1e-5)


@cases(
    "batch-cpu",
    batch=lambda x: F.batch_norm(x, None, None, training=True),
    layer=lambda x: F.layer_norm(x, x.shape[-1:]),
    group=lambda x: F.group_norm(x, 2),
    instance=F.instance_norm,
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, pytest.param(torch.channels_last, marks=slow)], ids=str)
def test_a_norm_ignores_a_large_mean(function, kind, layout):
    x = (torch.rand(4, 8, 128, 128) + 1e5).contiguous(memory_format=layout)
    with limited(**KINDS[kind]), on_device_only():
        actual = function(x.to("ocl"))
    assert relative_error(actual, function(x.double() - 1e5)) < 1e-6


@cases(
    "gaps-cpu average_pool-cpu",
    rows=lambda x: x.view(8, -1).sum(1),
    gaps=lambda x: x.view(8, -1)[:, ::2].mean(1),
    columns=lambda x: x.view(-1, 4).mean(0),
    short_runs=lambda x: x.view(-1, 8, 4).sum((0, 2)),
    rms_norm=lambda x: F.rms_norm(x.view(8, -1), [1 << 20]),
    foreach_norm=lambda x: torch._foreach_norm([x], 1)[0],
    dot=lambda x: x.dot(x),
    average_pool=lambda x: F.adaptive_avg_pool2d(x.view(1, 2, 2048, 2048), 2),
    average_pool_gradient=lambda x: aten._adaptive_avg_pool2d_backward(x.view(1, 2, 2048, 2048), image(x)),
    bag=lambda x: F.embedding_bag(torch.arange(1 << 17, device=x.device)[None], x.view(-1, 8)),
    unfold_gradient=lambda x: aten.unfold_backward(x.view(4096, 2048), [6143], 0, 2048, 1),
    padding_gradient=lambda x: aten.replication_pad2d_backward(x.view(1, 2, 2048, 2048), image(x), [1023] * 4),
    interpolation_gradient=lambda x: aten.upsample_nearest1d_backward(x.view(1, 8, -1), [1 << 20], [1, 8, 1]),
    margin_loss=lambda x: F.multi_margin_loss(x.view(8, -1) * 0, x[:8].long() * 0, margin=0.3),
)
def test_long_sums(function, kind):
    for x in torch.rand(1 << 23) + 1e5, torch.full([1 << 23], 0.1):
        assert_near_float64(function, kind, x, rtol=1e-5)


@slow
def test_a_compensated_sum_keeps_infinities(kernel_kind):
    x = runs((1, 999), (math.inf, 1), (1, 1000), (3e38, 2000), (math.nan, 1), (1, 1999)).view(1, 3, -1)
    assert F.avg_pool1d(x.to("ocl"), 2000).cpu().allclose(F.avg_pool1d(x, 2000), equal_nan=True)


def test_verify_accepts_a_sum_that_the_cpu_rounds_at_each_step():
    sums, ones = torch.zeros(2, dtype=torch.bfloat16).to("ocl"), torch.ones(1000, dtype=torch.bfloat16).to("ocl")
    with torch_ocl.verify():
        sums.index_put_((torch.zeros(1000).long().to("ocl"),), ones, accumulate=True)
    assert sums.tolist() == [1000, 0]
