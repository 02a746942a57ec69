"""Whole recurrent layers, by each method, against float64 on the CPU."""

import copy
import math
import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
from support import (
    assert_matches_cpu,
    card,
    matrix_units,
    needs_a_cpu,
    on_device_only,
    relative_error,
    significant_strides,
    tensors,
)
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pack_sequence

import torch_ocl
from torch_ocl import fallback
from torch_ocl.gemm import backends, partial
from torch_ocl.ops.layers.recurrent import definitions, fused, resident, routines, steps
from torch_ocl.ops.layers.recurrent.layer import Layer
from torch_ocl.plan import Builder, View
from torch_ocl.plan.specs import Slots
from torch_ocl.runtime import devices, launcher, settings
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.native import core
from torch_ocl.targets.profiles import profiles

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

KINDS = {
    "lstm": nn.LSTM,
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": lambda *sizes, **options: nn.RNN(*sizes, nonlinearity="relu", **options),
    "projected": lambda features, hidden, **options: nn.LSTM(features, hidden, proj_size=hidden // 2 + 1, **options),
}
METHODS = ("looping", "fused", "apart", "split")
BOUNDS = {torch.float64: 1e-13, torch.float32: 5e-6, torch.float16: 4e-3, torch.bfloat16: 3e-2}
LENGTHS = (11, 3, 9, 1, 9)


@pytest.fixture
def force(monkeypatch):
    """Makes every stage take one method, where that can serve it."""

    def use(method):
        def fastest(device, layer, stage):
            options = fused._gpu_tilings if device.is_gpu else fused._cpu_tilings
            tilings = options(replace(device, compute_units=1 if method == "looping" else 16), layer, stage)
            return min(tilings, key=lambda tiling: (tiling.loops != (method == "looping"), tiling.seconds))

        monkeypatch.setattr(fused, "fastest", fastest)
        monkeypatch.setattr(steps, "step_seconds", lambda *_: math.inf if method == "resident" else 0)
        monkeypatch.setattr(steps, "_is_better_apart", lambda *_: method in ("apart", "split"))
        monkeypatch.setattr(partial, "_SPLITS", (4,) if method == "split" else (1,))
        monkeypatch.setattr(partial, "_SHORTEST_PART", 0)
        forget_plans()

    def forget_plans():
        launcher._compiled.cache_clear()
        resident.chosen.cache_clear()
        core.clear_routes()

    yield use
    forget_plans()


def sequences(module, lengths=LENGTHS):
    return pack_sequence([torch.randn(length, module.input_size) for length in lengths], enforce_sorted=False)


def first_states(module, *batch):
    count = module.num_layers * (1 + module.bidirectional)
    widths = [module.proj_size or module.hidden_size] + [module.hidden_size] * (module.mode == "LSTM")
    return [torch.randn(count, *batch, width) for width in widths]


def call(module, x, states):
    out, last = module(x, tuple(states) if len(states) == 2 else states[0] if states else None)
    return [out.data if isinstance(out, PackedSequence) else out, *tensors(last)]


def outcome(module, x, states, device, dtype, order=1):
    """The results, and their derivatives up to the order."""
    module, x = copy.deepcopy(module).to(device, dtype), copy.deepcopy(x).to(device, dtype)
    states = [state.to(device, dtype, copy=True).requires_grad_() for state in states]
    leaves = [(x.data if isinstance(x, PackedSequence) else x).requires_grad_(), *states, *module.parameters()]
    with torch.set_grad_enabled(order > 0):
        found = latest = call(module, x, states)
    for left in reversed(range(order)):
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randn(own.shape, generator=generator).to(device, own.dtype) for own in latest]
        latest = torch.autograd.grad(latest, leaves, seeds, create_graph=left > 0)
        found = [*found, *latest]
    return found


def assert_right(module, x, states=(), dtype=torch.float32, order=1, bound=None):
    exact = outcome(module, x, states, "cpu", torch.float64, order)
    with on_device_only():
        actual = outcome(module, x, states, "ocl", dtype, order)
    assert significant_strides(actual[0]) == significant_strides(exact[0])
    for ours, theirs in zip(actual, exact, strict=True):
        assert ours.shape == theirs.shape
        assert not (ours.any() or theirs.any()) or relative_error(ours, theirs) < (bound or BOUNDS[dtype])
    return actual


def launches(run):
    with torch_ocl.profile() as profile:
        run()
    return Counter({row.name.rpartition("/")[2]: row.launches for row in profile.by_kernel()})


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_packed_sequences_both_ways(kind):
    module = KINDS[kind](5, 19, num_layers=2, bidirectional=True)
    assert_right(module, sequences(module), first_states(module, 5))


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing(batch_first):
    def pack(x, lengths):
        packed = pack_padded_sequence(x, lengths, batch_first)
        assert packed.batch_sizes.is_cpu
        return packed.data, packed.batch_sizes.tolist()

    x = torch.randn(4, 7, 3) if batch_first else torch.randn(7, 4, 3)
    assert_matches_cpu(pack, x.requires_grad_(), [6, 6, 2, 1])
    for lengths, message in (([6, 1, 2, 1], "sorted"), ([6, 2, 1, 0], "greater than 0"), ([6, 2], "batch_size")):
        with pytest.raises(RuntimeError, match=message):
            pack(x.to("ocl"), lengths)


def test_a_split_product_on_a_gpu(force):
    force("split")
    module = nn.LSTM(4, 68, bidirectional=True)
    with limited(kind="gpu"):
        assert_right(module, sequences(module, (35, 2, 7)), first_states(module, 3), order=0)


@slow
@pytest.mark.parametrize("kind", ["lstm", "gru", "tanh", "relu"])
def test_a_weight_in_registers(kind, force):
    force("resident")
    module = KINDS[kind](5, 19, bidirectional=True)
    with limited(kind="gpu"):
        used = launches(lambda: assert_right(module, sequences(module), first_states(module, 5)))
    assert used["resident_gpu.cl"] == 2


@slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["resident", "looping", "fused", "split"])
def test_inference_in_one_plan(kernel_kind, kind, method, force):
    force(method)
    module = KINDS[kind](5, 35, num_layers=2, bidirectional=kind != "gru", batch_first=True, bias=kind != "tanh")
    states = [state.mT.contiguous().mT for state in first_states(module, 3)]
    for length in (1, 5):
        with torch_ocl.profile() as profile:
            assert_right(module, torch.randn(3, length, 5), states, order=0)
        assert "ocl::rnn_inference" in {row.name for row in profile.by_op()}


def test_streaming_a_step_at_a_time():
    module, x, found, states = nn.LSTM(5, 19, 2), torch.randn(4, 1, 5), [], ()
    with torch.no_grad(), torch_ocl.verify():
        own = copy.deepcopy(module).to("ocl")
        for step in x.to("ocl").split(1):
            out, *states = call(own, step, states)
            found.append(out)
        torch.testing.assert_close([own.cpu() for own in (torch.cat(found), *states)], call(module, x, ()))


@slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_method(kernel_kind, kind, method, force):
    force(method)
    draw = random.Random(f"{kind} {method}")
    for hidden, batch in ((67, 7), (draw.randint(3, 40), 1), (16, 101)):
        module = KINDS[kind](4, hidden, num_layers=draw.randint(1, 2), bidirectional=batch != 1)
        lengths = [draw.randint(1, 9 if batch > 7 else 40) for _ in range(batch)]
        x, states = sequences(module, lengths), first_states(module, batch)
        assert_right(module, x, states)
        if hidden == 67:
            used = launches(lambda: outcome(module, x, states, "ocl", torch.float32))  # noqa: B023
            assert not used["after_product.cl" if method in ("looping", "fused") else f"fused_{kernel_kind}.cl"]


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_padded_unbatched_and_without_bias(kind):
    module = KINDS[kind](5, 9, num_layers=2, bidirectional=True, batch_first=True, bias=False)
    assert_right(
        module, torch.randn(3, 10, 10)[..., ::2], [state.mT.contiguous().mT for state in first_states(module, 3)]
    )
    assert_right(module, torch.randn(9, 5), first_states(module))
    assert_right(module, torch.randn(2, 1, 5))
    assert_right(module, torch.randn(2, 9, 5), order=0)


@slow
@pytest.mark.parametrize("method", ["resident", "looping", "apart"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_dtypes(kernel_kind, dtype, method, force):
    if dtype == torch.float64 and not devices.device().capabilities.fp64:
        pytest.skip("this device has no fp64")
    force(method)
    module = nn.LSTM(5, 19, bidirectional=True)
    assert_right(module, torch.randn(9, 5, 5), first_states(module, 5), dtype)


@slow
@pytest.mark.parametrize("limits", [{"kind": "cpu", "vector_width": 16}, {"kind": "gpu", "work_group": 64}], ids=str)
def test_other_widths(limits, force):
    if limits["kind"] == "cpu":
        needs_a_cpu()
    force("looping")
    module = nn.GRU(5, 41)
    with limited(**limits):
        assert_right(module, sequences(module, range(1, 16)))


@slow
@pytest.mark.parametrize("kind, dtype", [("lstm", torch.float32), ("projected", torch.bfloat16)], ids=str)
def test_on_matrix_units(kind, dtype, force, monkeypatch):
    force("split")
    monkeypatch.setattr(backends, "PLAIN", ())
    module = KINDS[kind](4, 35, bidirectional=True)
    with matrix_units("mma"):
        assert launches(lambda: assert_right(module, sequences(module, (4, 2, 3)), dtype=dtype))["mma.cl"] >= 9


@slow
def test_the_precision_level_reaches_the_steps(kernel_kind):
    module = nn.LSTM(4, 35, proj_size=9)
    nn.init.zeros_(module.weight_ih_l0)  # so that only the steps' products can err
    x, errors = torch.randn(6, 3, 4), []
    for level in ("highest", "high", "default"):
        with settings.scoped(emulate_passes=True, precision=level):
            ours = outcome(module, x, (), "ocl", torch.float32, order=0)[0]
        errors.append(relative_error(ours, outcome(module, x, (), "cpu", torch.float64, order=0)[0]))
    assert errors[0] < 5e-7 < errors[1] < 1e-4 < errors[2] < 1e-2


@slow
@pytest.mark.parametrize("kind", ["gru", "projected"])
def test_autocast(kind):
    module = KINDS[kind](5, 19, num_layers=2)
    with torch.autocast("ocl", torch.bfloat16):
        found = assert_right(module, sequences(module), first_states(module, 5), bound=BOUNDS[torch.bfloat16])
    assert (found[0].dtype, found[1].dtype, found[-1].dtype) == (torch.bfloat16, torch.bfloat16, torch.float32)


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_second_derivatives(kind):
    module = KINDS[kind](3, 5, num_layers=2, bidirectional=True)
    assert_right(module, sequences(module, (2, 4, 3)), first_states(module, 3), order=2)


@slow
def test_a_second_derivative_where_the_state_comes_from_the_same_weights():
    def penalty(device):
        own = copy.deepcopy(module).to(device)
        out = own(x.to(device), own(x.to(device))[1])[0]
        (grad,) = torch.autograd.grad(out.sum(), own.weight_hh_l0, create_graph=True)
        return [own.cpu() for own in (grad, *torch.autograd.grad(grad.square().sum(), own.parameters()))]

    module, x = nn.GRU(3, 4), torch.randn(3, 2, 3)
    torch.testing.assert_close(penalty("ocl"), penalty("cpu"), rtol=1e-4, atol=1e-4)


@slow
def test_transforms_and_tracers():
    def derivatives(device):
        own, x = copy.deepcopy(module).to(device), given.to(device)
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(own(forward_ad.make_dual(x, x))[0]).tangent
        jacobian = torch.autograd.functional.jacobian(lambda x: own(x)[0], x, vectorize=True)
        exported = torch.export.export(own, (x,)).run_decompositions().module()(x)[0]
        compiled = torch.compile(lambda x: own(x.sin())[0].cos(), backend="aot_eager")(x)
        found = tangent, jacobian, torch.func.grad(lambda x: own(x)[0].sum())(x), exported, compiled
        return [result.cpu() for result in (*found, *torch.autograd.grad(compiled.sum(), own.parameters()))]

    module, given = nn.RNN(3, 4), torch.randn(3, 2, 3)
    torch.testing.assert_close(derivatives("ocl"), derivatives("cpu"))


@slow
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_graph_replays_a_training_step(is_packed):
    def step():
        out = call(module, packed._replace(data=x) if is_packed else x, ())[0]
        return [out.detach(), *torch.autograd.grad(out.square().sum(), module.parameters())]

    module = nn.LSTM(5, 19).to("ocl")
    packed = sequences(module).to("ocl")
    x = packed.data if is_packed else torch.randn(9, 3, 5).to("ocl")
    step()
    with torch.ocl.graph(graph := torch.ocl.Graph()):
        results = step()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(results, step())


@slow
def test_dropout_is_that_of_pytorchs_composite():
    module, x = nn.GRU(5, 19, 3, dropout=0.5).to("ocl"), torch.randn(4, 3, 5).to("ocl")
    torch.manual_seed(1)
    ours = module(x)
    torch.manual_seed(1)
    with forward_ad.dual_level():  # which leaves the call to the composite
        torch.testing.assert_close(ours, module(x))
    assert not torch.allclose(ours[0], module.eval()(x)[0])


@pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")
@pytest.mark.parametrize("kind", [kind if kind == "gru" else pytest.param(kind, marks=slow) for kind in KINDS])
def test_the_formulas_for_verify_and_the_fallback(kind):
    module = KINDS[kind](5, 19, bidirectional=True)
    x, states = sequences(module), first_states(module, 5)
    with torch_ocl.verify():
        ours = outcome(module, x, states, "ocl", torch.float32)
    with fallback.report() as report, fallback.force("ocl::rnn_steps", "ocl::rnn_steps_backward"):
        torch.testing.assert_close(outcome(module, x, states, "ocl", torch.float32), ours)
    assert len(report.rows) == 2


def test_results_can_be_changed_in_place_and_weights_frozen():
    def gradients(device):
        own = copy.deepcopy(module).to(device)
        out, last = own(x.to(device))
        (out.data.relu_().sum() + last.mul_(2).sum()).backward()
        out.data.detach_()
        return [None if weight.grad is None else weight.grad.cpu() for weight in own.parameters()]

    module = nn.GRU(5, 19, bidirectional=True)
    module.bias_ih_l0.requires_grad_(False), module.weight_hh_l0_reverse.requires_grad_(False)
    x = sequences(module)
    torch.testing.assert_close(gradients("ocl"), gradients("cpu"))


def test_a_nan_stays_in_its_sequence_and_large_sums_saturate():
    module = nn.LSTM(5, 19, bidirectional=True)
    x = sequences(module)
    x.data[1], x.data[2] = torch.nan, 1e30 * x.data[2]
    ours, theirs = (outcome(module, x, (), device, torch.float32)[:3] for device in ("ocl", "cpu"))
    torch.testing.assert_close([own.cpu() for own in ours], theirs, equal_nan=True)


def test_new_lengths_plan_no_steps_again(monkeypatch):
    def train(lengths):
        return launches(lambda: outcome(module, sequences(module, lengths), (), "ocl", torch.float32))

    module, planned = nn.GRU(5, 19, bidirectional=True), []
    train([63, 9, 9]), train([64, 9, 9])  # between them, every run's length in each pass
    monkeypatch.setattr(steps, "cell_constants", lambda *arguments: planned.append(arguments))
    used = train([45, 20, 1])
    assert not planned
    assert 0 < sum(used[f"{name}.cl"] for name in ("fused_cpu", "fused_gpu", "resident_gpu", "after_product")) <= 91


def test_spare_rows_spoil_no_gradient_and_let_token_counts_share_products(monkeypatch):
    module, rows, linear = nn.GRU(5, 19, 2, bidirectional=True), set(), nn.functional.linear
    monkeypatch.setattr(nn.functional, "linear", lambda x, *rest: rows.add(len(x)) or linear(x, *rest))
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda own, sizes: own.new_full(sizes, torch.nan if sizes else 0))
    for lengths in ((11, 3, 9, 1, 9), (11, 11, 9, 7, 9)):
        assert_right(module, sequences(module, lengths))
    assert rows == {48}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_launches_for_each_step_on_gpus(dtype, monkeypatch):
    def count(device, hidden, is_backward):
        def plan(planner, *arguments):
            p = Builder(device)
            result = planner(p, *Slots().describe(arguments))
            if planner is steps.advance:
                counts.append(len(p.launches))
                return result
            return [torch.empty(own.sizes, dtype=own.dtype) if isinstance(own, View) else own for own in result]

        counts, layer = [], Layer("lstm", is_backward, 2, 64, hidden, hidden, False, dtype)
        monkeypatch.setattr(routines, "run", plan)
        monkeypatch.setattr(resident, "serves", lambda *_: False)
        weight = torch.empty(2, 4 * hidden, hidden, dtype=dtype)
        routines._take_steps(layer, None, None, [weight.mT if is_backward else weight], None, 64 * 3, {}, {})
        return sum(counts) - 2 * len(counts) * (sum(counts) > 1)  # each run may split the weight and the state

    for device in (card(90, compute_units=132, clock_mhz=1980), *(own.capabilities for own in profiles().values())):
        assert count(device, 512, False) <= 2 * 3 and count(device, 512, True) <= 2 * 4
        assert count(device, 16, False) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda x, sizes, h, weights: (x[:, :2], sizes, h, weights),
        lambda x, sizes, h, weights: (x[:4], sizes, h, weights),
        lambda x, sizes, h, weights: (x, sizes, h[..., :3], weights),
        lambda x, sizes, h, weights: (x, sizes, h[:, :2], weights),
        lambda x, sizes, h, weights: (x, sizes, h.expand(2, -1, -1), weights),
        lambda x, sizes, h, weights: (x, sizes, h, weights[:1]),
        lambda x, sizes, h, weights: (x.half(), sizes, h, weights),
        lambda x, sizes, h, weights: (x, sizes.int(), h, weights),
    ],
)
def test_wrong_calls_raise_pytorchs_errors(change):
    def message(device):
        x, h, *weights = (torch.ones(sizes).to(device) for sizes in ((5, 3), (1, 3, 4), (4, 3), (4, 4)))
        with pytest.raises((RuntimeError, IndexError)) as raised:
            torch.rnn_tanh(*change(x, torch.tensor([3, 2]), h, weights), False, 1, 0.0, False, False)
        return raised.type

    assert message("ocl") == message("cpu")


def test_a_wrong_schedule_writes_nothing_outside():
    inputs, h, weight, bias = (torch.ones(sizes).to("ocl") for sizes in ((3, 1, 12), (1, 2, 4), (1, 12, 4), (1, 12)))
    schedule = torch.tensor([1 << 40, 2, 0, 1 << 40]).to("ocl")
    out = definitions.STEPS("gru", inputs, h, None, weight, bias, None, schedule, True)[0]
    assert out[:2].isfinite().all()
