"""What fuses, and that it gives eager's results with each kind of kernel."""

import pytest
import torch
import torch.nn.functional as F
from compile.comparing import assert_matches_eager, trained
from support import on_device_only, relative_error
from torch import randint, randn

import torch_ocl
from torch_ocl.compile.fused import planning
from torch_ocl.runtime import devices, parameters, templates
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.native import core

BF16 = torch.bfloat16


def rotary_block(x, weight, cos, sin, gate):
    x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight
    first, second = x.chunk(2, -1)
    return (x * cos + torch.cat([-second, first], -1) * sin) * F.silu(gate)


def batch_norm(x, weight, bias, mean, variance):
    return F.batch_norm(x, mean, variance, weight, bias, training=True).relu()


def update_cache(cache, at, new):
    cache.index_copy_(1, at, new * 2)


def update_slices(x, y):
    x[:, 3:11].mul_(y[:, :8])
    y.add_(x.sum(1, keepdim=True))
    return x.T + 1


def normalise_by_old_value(x, scale):
    """The rows' own values are overwritten by the kernel that reads them."""
    factor = scale / x.square().sum(1, keepdim=True)
    scale.copy_(factor * 2)
    x.mul_(factor)


def channels(count):
    return trained(count), trained(count), torch.zeros(count), torch.ones(count)


# Each with its arguments, and the most fused calls that forward and backward may take together.
CASES = {
    "chain": (
        lambda x, a, b: torch.tanh(x * a + b).relu() * 2 - x,
        lambda: [randn(4, 5, 24), randn(24), randn(5, 1)],
        1,
    ),
    "ragged": (lambda x, y: (x * y).exp().half(), lambda: [randn(7, 1003), randn(7, 1)], 1),
    "ragged long rows": (
        lambda x, y, bias: F.dropout(x[:, 3:].flip(1) + y * bias, 0.4).log_softmax(-1),
        lambda: [randn(9, 2052).to(BF16), randn(9, 2049).to(BF16), randn(2049).to(BF16)],
        1,
    ),
    "misaligned": (lambda x, y: x + y[1:-7], lambda: [randn(4097)[1:], randn(4104)], 1),
    "transposed": (lambda x, y: y + x.T, lambda: [randn(72, 200).to(BF16), randn(200, 72).to(BF16)], 1),
    "integers": (
        lambda x, y: ((x * 3 - y) & 7 > 2) | (x == y),
        lambda: [randint(99, (9, 16)).byte(), randint(9, (16,))],
        1,
    ),
    "rotary": (
        rotary_block,
        lambda: [trained(2, 5, 32), trained(32), randn(5, 32), randn(5, 32), trained(2, 5, 32)],
        4,
    ),
    "cat": (lambda x, y: torch.cat([x.sin(), y.sum(-1), x[:, :3]], 1), lambda: [trained(6, 5), trained(6, 9, 40)], 5),
    "pad": (lambda x: F.pad(x * 2, (3, -1, 1, 2), value=5).flip(1), lambda: [trained(3, 9, 14)], 2),
    "gather": (
        lambda x, at: x.exp().gather(1, at) + x[at[0] - 4, :5].T.sum(),
        lambda: [randn(8, 8), randint(8, (8, 5))],
        2,
    ),
    "embedding": (lambda w, at: F.embedding(at, w).to(BF16) * 2, lambda: [randn(40, 64), randint(40, (3, 5))], 1),
    "layer norm": (
        lambda x, w, b: F.gelu(F.layer_norm(x, [100], w, b)),
        lambda: [trained(300, 100), *channels(100)[:2]],
        3,
    ),
    "softmax": (lambda x: (x / 3).softmax(-1), lambda: [trained(33, 256, dtype=BF16)], 2),
    "softmax of columns": (lambda x: x.softmax(1), lambda: [trained(3, 50, 24)], 4),
    "split softmax": (lambda x: x.softmax(-1) * 1e5, lambda: [trained(1, 300_001)], 2),
    "cross-entropy": (F.cross_entropy, lambda: [trained(6, 1003), torch.tensor([5, -100, 0, 1002, 7, 7])], 3),
    "batch norm": (batch_norm, lambda: [trained(6, 5, 7, 7), *channels(5)], 4),
    "split batch norm": (
        lambda x, *rest: batch_norm(x.permute(0, 3, 1, 2), *rest),
        lambda: [trained(16, 30, 30, 16), *channels(16)],
        4,
    ),
    "group norm": (
        lambda x, w, b: F.silu(F.group_norm(x, 4, w, b)),
        lambda: [randn(2, 6, 6, 40).permute(0, 3, 1, 2), randn(40), randn(40)],
        2,
    ),
    "extremes": (
        lambda x: (x.amax(1), (x * 9).long().amin(1), (x > 2).any(1), (x > 0).sum(1)),
        lambda: [randn(9, 77)],
        1,
    ),
    "ties in 16 bits": (
        lambda x, y: (x * y).amax(1),
        lambda: [trained(64, 40, dtype=BF16), trained(40, dtype=BF16)],
        4,
    ),
    "dropout": (lambda x, y: F.dropout(x, 0.3) + F.dropout(y, 0.6).T, lambda: [trained(40, 64), trained(64, 40)], 5),
    "ragged dropout": (lambda x: F.dropout(x, 0.5).sum(1), lambda: [randn(9, 37)], 1),
    "cache": (update_cache, lambda: [randn(4, 9, 16), torch.tensor([7, 2]), randn(4, 2, 16)], 1),
    "slices": (update_slices, lambda: [randn(5, 16), randn(5, 16)], 4),
    "overwritten rows": (normalise_by_old_value, lambda: [randn(2, 200_000), randn(2, 1)], 2),
}


@pytest.mark.parametrize("name", CASES)
def test_it_fuses(name):
    function, arguments, most_calls = CASES[name]
    arguments, compiled = arguments(), torch.compile(function, fullgraph=True)
    for kind in ("cpu", "gpu"):
        with limited(kind=kind), torch_ocl.profile() as profile:
            launches = assert_matches_eager(function, *arguments, compiled=compiled)
        assert set(launches) <= {"ocl::fused", "ocl::philox_state", "aten::copy_"}
        assert 0 < sum(call.op == "ocl::fused" for call in profile.calls) <= 2 * most_calls  # it ran twice
    with torch_ocl.verify():  # against the programs' reference on the CPU
        assert_matches_eager(function, *arguments, compiled=compiled)


@pytest.mark.parametrize("name", ["layer norm", "split batch norm", "dropout"])
def test_the_least_gpu_with_wide_indices_and_a_watchdog(name, monkeypatch):
    function, arguments, _ = CASES[name]
    with limited(kind="gpu", work_group=64, local_memory=16 << 10, argument_bytes=1024, fp64=False):
        monkeypatch.setattr(parameters, "NARROW_INDEX_LIMIT", 64)
        monkeypatch.setattr(planning, "LONGEST_LAUNCH_SECONDS", 1e-9)
        core.clear_routes()
        with torch_ocl.profile() as profile:
            assert_matches_eager(function, *arguments())
    core.clear_routes()
    fused = [call.kernels for call in profile.calls if call.op == "ocl::fused"]
    assert any(len(runs) > 1 and runs[0].program == runs[1].program and runs[0].program.is_wide for runs in fused)


def test_new_shapes_share_a_graph_and_a_program(kernel_kind):
    def function(x, weight):
        return F.layer_norm(x / x.shape[0], x.shape[1:], weight).sin() * x.var(1, keepdim=True)

    compiled, programs = torch.compile(function, dynamic=True), []
    for rows, length in zip(range(40, 400, 37), range(72, 128, 8), strict=False):
        with torch.compiler.set_stance("fail_on_recompile" if programs else "default"), torch_ocl.profile() as profile:
            assert_matches_eager(function, trained(rows, length), randn(length), compiled=compiled)
        programs.append({run.program for call in profile.calls if call.op == "ocl::fused" for run in call.kernels})
    assert 0 < len(set().union(*programs)) <= 2 * len(programs[0])


def test_a_long_softmax_sums_in_the_pass_that_finds_its_peak(kernel_kind):
    def function(x):
        return x.log_softmax(-1), x.amax(-1)

    x = randn(7, 9001) * 30
    x[1], x[2], x[3, 1:], x[4, 77], x[5, 8000] = -torch.inf, torch.finfo().min, -torch.inf, torch.inf, torch.nan
    compiled = torch.compile(function)
    with torch_ocl.profile() as profile:
        results = compiled(x.to("ocl"))
    torch.testing.assert_close([result.cpu() for result in results], list(function(x)), equal_nan=True)
    assert any("a.peak" in templates.render(run.program) for call in profile.calls for run in call.kernels)


def test_a_work_item_takes_many_rows_for_many_values_of_each_channel():
    def function(x, *channels):
        return sum((x - mean) * weight.rsqrt() for mean, weight in zip(channels[::2], channels[1::2], strict=True))

    with limited(kind="gpu", compute_units=2), torch_ocl.profile() as profile:
        assert_matches_eager(function, randn(9001, 64), *(torch.rand(64) + 1 for _ in range(8)))
    fused = next(call for call in profile.calls if call.op == "ocl::fused")
    assert "for (index_t base" in templates.render(fused.kernels[0].program)


def test_ragged_rows_move_in_vectors_on_a_gpu():
    def function(x):
        return x.log_softmax(-1)

    compiled = torch.compile(function, dynamic=True)
    for rows, length in [(9, 513), (8, 1022), (5, 9001)]:
        with limited(kind="gpu"), torch_ocl.profile() as profile:
            assert_matches_eager(function, randn(rows, length), compiled=compiled)
        fused = next(call for call in profile.calls if call.op == "ocl::fused")
        assert "LOAD_PACKED(4" in templates.render(fused.kernels[0].program)


def test_floats_and_cpu_scalars_change_without_fp64():
    def function(x, number, scalar):
        return scalar * x + number

    compiled, x = torch.compile(function, dynamic=True), randn(3, 8)
    with limited(fp64=False), on_device_only():
        for number in (0.25, 3.5, -7.125):
            scalar = torch.tensor(number * 2, dtype=torch.float64)
            torch.testing.assert_close(compiled(x.to("ocl"), number, scalar).cpu(), function(x, number, scalar))


def test_rows_that_turn_out_empty(kernel_kind):
    def function(x, chosen):
        kept = x[:, chosen.nonzero()[:, 0]] * 2
        return kept, kept.sum(1) + 1

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(function, fullgraph=True)
        for count in (3, 0, 1):
            assert_matches_eager(function, randn(4, 9), torch.arange(9) < count, compiled=compiled)


@pytest.mark.parametrize("norm", [torch.native_batch_norm, torch._native_batch_norm_legit])
def test_batch_norm_outside_training_has_no_statistics(norm):
    assert_matches_eager(lambda *inputs: norm(*inputs, False, 0.1, 1e-5), trained(6, 5), *channels(5))


def test_autocast():
    def function(x, weight):
        with torch.autocast("ocl", BF16):
            return F.layer_norm(F.gelu(x @ weight), [16]).softmax(-1)

    x, weight = randn(8, 16).to("ocl"), trained(16, 16).to("ocl")
    ours, theirs = torch.compile(function)(x, weight), function(x, weight)
    assert ours.dtype == theirs.dtype and relative_error(ours, theirs.detach().cpu()) < 1e-2


@pytest.mark.parametrize("size", [(3, 1 << 18), (1 << 18, 8)], ids=str)
def test_long_sums_and_large_means_stay_accurate(kernel_kind, size):
    def function(x):
        return x.sum(dim), x.var(dim)

    dim, x = size.index(max(size)), 1e4 + torch.rand(size)
    x[0, 0] = 1e4 + 300  # an outlier is a poor origin for the variance
    for ours, exact in zip(torch.compile(function)(x.to("ocl")), function(x.double()), strict=True):
        assert relative_error(ours, exact) < 3e-6


BAD_INDICES = {
    "embedding": lambda x, at: F.embedding(at - 9, x) + 1,
    "index_select": lambda x, at: x.index_select(1, at - 9) + 1,
    "gather": lambda x, at: x.gather(0, at[None] + 10**9) + 1,
    "a range": lambda x, at: x[torch.arange(0, 10**9, 10**8, device=x.device)] + 1,
    "destination": lambda x, at: x.index_copy(0, at * 10**8, x[:2]),
    "negative destination": lambda x, at: x.index_copy(0, at - 8, x[:2]),
    "class": lambda x, at: F.cross_entropy(x[:2], at),
}


@pytest.mark.parametrize("name", BAD_INDICES)
def test_a_bad_index_raises(name):
    with pytest.raises(IndexError, match="out of range"):
        torch.compile(BAD_INDICES[name])(randn(8, 8).to("ocl"), torch.tensor([1, 8]).to("ocl")).cpu()


def test_other_ops_run_eagerly_between_fused_kernels():
    def function(x, at):
        total = torch.zeros_like(x).index_add(0, at, x.sin())
        return (
            (total + 1).cumsum(1).sort(1).values * 2,
            (at + 3) // (at + 1),
            torch.view_as_complex(x.view(4, 4, 2)).imag * 2,
        )

    launches = assert_matches_eager(function, trained(4, 8), torch.tensor([0, 2, 2, 1]))
    assert launches["ocl::fused"] and launches["aten::cumsum"]


@pytest.mark.parametrize("options", [{}, {"foreach": False}, {"capturable": True}], ids=str)
def test_a_compiled_optimizer(options):
    def trained_weights(compiler):
        torch.manual_seed(0)
        weights = [randn(size).to("ocl").requires_grad_() for size in ((5, 8), (7,))]
        step = compiler(torch.optim.AdamW(weights, 0.1, **options).step)
        for _ in range(3):
            for weight in weights:
                weight.grad = randn(weight.shape).to("ocl")
            with torch_ocl.profile() as profile, on_device_only():
                step()
        return [weight.detach().cpu() for weight in weights], {row.name: row.launches for row in profile.by_op()}

    (ours, launches), (theirs, _) = trained_weights(torch.compile), trained_weights(lambda step: step)
    torch.testing.assert_close(ours, theirs)
    assert sum(launches.values()) == launches["ocl::fused"] <= 4


def test_a_second_backward_pass():
    x = trained(4, 8).detach().to("ocl").requires_grad_()
    loss = torch.compile(lambda x: F.layer_norm(x.exp(), [8]).sin().sum())(x)
    first, second = (torch.autograd.grad(loss, x, retain_graph=True)[0].cpu() for _ in range(2))
    assert first.equal(second) and first.abs().sum() > 0


def test_a_saved_tensor_may_have_any_name():
    def function(x):
        unread = torch.empty_strided((3, 8), (8, 1), device=x.device)
        return torch.where(x.abs() >= 0, x.sin(), x * unread)

    x = trained(3, 8).detach().to("ocl").requires_grad_()
    result = torch.compile(function)(x)
    assert torch.autograd.grad(result.sum(), x)[0].shape == x.shape
    torch.testing.assert_close(result.cpu(), x.cpu().sin())


def test_the_last_device():
    device = torch.device("ocl", len(devices.all_devices()) - 1)
    result = torch.compile(lambda x: x.sin() + torch.ones(3, device=device))(torch.zeros(3, device=device))
    assert result.device == device and result.tolist() == [1, 1, 1]
