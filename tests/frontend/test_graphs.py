"""Capturing work once and replaying it, under CUDA's contract."""

import copy
import gc
import random
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import torch_ocl
from torch_ocl import fallback
from torch_ocl.frontend.as_cuda import as_cuda
from torch_ocl.runtime import launcher
from torch_ocl.runtime.native import core
from torch_ocl.tuning import timer


def capture(function, **options):
    graph = torch.ocl.Graph()
    with torch.ocl.graph(graph, **options):
        result = function()
    return graph, result


def numbers(count=4):
    return torch.arange(float(count)).to("ocl")


def test_a_capture_runs_nothing_and_each_replay_reads_the_inputs_anew():
    x, count = numbers(), torch.zeros(4, device="ocl")
    graph, y = capture(lambda: (count.add_(1), x * 2 + count)[1])
    assert count.tolist() == [0] * 4
    graph.replay()
    assert y.tolist() == [1, 3, 5, 7]
    x.copy_(torch.ones(4))
    graph.replay()
    assert y.tolist() == [4] * 4


def test_only_the_capturing_thread_and_stream_are_captured():
    x, side = numbers(), torch.ocl.Stream()

    def elsewhere():
        return torch.ocl.is_current_stream_capturing(), (x + 1).tolist()

    def work():
        assert torch.ocl.is_current_stream_capturing()
        with torch.ocl.stream(side):
            assert elsewhere() == (False, [1, 2, 3, 4])
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(elsewhere).result() == (False, [1, 2, 3, 4])
        return x * 2

    capture(work)
    assert not torch.ocl.is_current_stream_capturing()


def test_streams_that_wait_for_the_capture_join_it():
    x, origin, side = numbers(), torch.ocl.Stream(), torch.ocl.Stream()

    def work():
        doubled = x * 2
        side.wait_stream(origin)
        with torch.ocl.stream(side):
            assert torch.ocl.is_current_stream_capturing()
            branch = doubled + 1
        other = doubled * doubled
        origin.wait_stream(side)
        return branch + other

    graph, y = capture(work, stream=origin)
    assert torch.ocl.current_stream() == torch.ocl.default_stream()
    x.add_(1)
    graph.replay()
    assert y.tolist() == [7, 21, 43, 73]


def test_replays_draw_the_numbers_that_eager_calls_would():
    own = torch.Generator("ocl")

    def draw():
        first, second = torch.rand(5, device="ocl"), torch.rand(5, device="ocl", generator=own)
        return torch.stack([first, second, torch.rand(5, device="ocl")])

    def seeded_draws(step):
        torch.manual_seed(1), own.manual_seed(2)
        return torch.stack([step().cpu() for _ in range(3)] + [draw().cpu()])

    state = torch.ocl.get_rng_state()
    graph, drawn = capture(draw)
    assert torch.ocl.get_rng_state().equal(state)
    replayed = seeded_draws(lambda: graph.replay() or drawn)
    assert replayed.equal(seeded_draws(draw)) and len(replayed.unique()) == replayed.numel()


@pytest.mark.parametrize(
    "options",
    [
        {"fused": True},
        pytest.param({"foreach": True}, marks=pytest.mark.slow),
        pytest.param({"foreach": False}, marks=pytest.mark.slow),
    ],
)
def test_a_whole_training_step_replays(options):
    def trainer(model):
        optimizer = torch.optim.AdamW(model.parameters(), 0.1, capturable=True, **options)

        def step():
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()

        return step

    x, labels = torch.randn(6, 4).to("ocl"), torch.arange(6).remainder(3).to("ocl")
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 3)).to("ocl")
    twin = copy.deepcopy(model)
    for trained in (model, twin):
        torch.manual_seed(1)
        step = trainer(trained)
        step()
        if trained is model:
            step = capture(step)[0].replay
        for _ in range(3):
            step()
    assert all(a.cpu().equal(b.cpu()) for a, b in zip(model.parameters(), twin.parameters(), strict=True))


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node")
def test_backward_is_captured_after_a_warm_up_on_another_stream():
    weight, side = numbers().requires_grad_(), torch.ocl.Stream()
    side.wait_stream(torch.ocl.current_stream())
    with torch.ocl.stream(side):
        kept = (weight * weight).sum()  # its graph ties the gradient's node to this stream
        kept.backward()
    graph, _ = capture(lambda: (weight * 3).sum().backward())
    graph.replay(), graph.replay()
    assert weight.grad.tolist() == [6, 8, 10, 12]


def forced_to_the_cpu(x):
    with fallback.force("aten::mul"):
        return x * x


def adam_step(x):
    x.grad = x * 2
    torch.optim.Adam([x]).step()


def dropout_under_checkpoint(x):
    checkpoint(nn.functional.dropout, x.requires_grad_(), use_reentrant=True).sum().backward()


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda x: x[0].item(), "reads from the device"),
        (lambda x: x.nonzero(), "depend on data"),
        (lambda x: x.copy_(torch.ones(4)), "from the CPU"),
        (lambda x: torch.ocl.synchronize(), "waits for the device"),
        (lambda x: torch.ocl.current_stream().query(), "waits for the device"),
        (lambda x: torch.ocl.current_stream().record_event().synchronize(), "waits for the device"),
        (forced_to_the_cpu, "aten::mul.Tensor needs the CPU"),
        (adam_step, "capturable=True"),
        (dropout_under_checkpoint, "restores a random generator"),
    ],
)
def test_what_cannot_be_replayed_raises_at_its_line(act, cause):
    x, graph = numbers(), torch.ocl.Graph()
    with pytest.raises(RuntimeError, match=f"cannot capture.*{cause}") as raised, torch.ocl.graph(graph):
        act(x)
    assert act.__code__ in [frame.f_code for frame, _ in traceback.walk_tb(raised.tb)]
    with pytest.raises(RuntimeError, match="whose capture has succeeded"):
        graph.replay()
    with torch.ocl.graph(graph):
        y = x.detach() * 2
    graph.replay()
    assert y.tolist() == [0, 2, 4, 6]


def test_a_refusal_that_is_caught_still_fails_the_capture():
    x = numbers()
    with pytest.raises(RuntimeError, match="capture has failed"):
        capture(lambda: pytest.raises(RuntimeError, x.tolist))


def test_misuse_is_named():
    x = numbers()
    graph, _ = capture(lambda: x * 2)
    with pytest.raises(RuntimeError, match="already holds a capture"):
        graph.capture_begin()
    with pytest.raises(RuntimeError, match="needs a capture_begin"):
        graph.capture_end()
    with pytest.raises(RuntimeError, match="already capturing"):
        capture(lambda: capture(lambda: x * 2))
    with pytest.raises(RuntimeError, match="replays a graph"):
        capture(graph.replay)
    with pytest.raises(TypeError, match="graph_pool_handle"):
        capture(lambda: x * 2, pool=graph)
    with pytest.warns(UserWarning, match="empty"):
        capture(lambda: None)
    torch.ocl.Graph().capture_begin()  # deleted at once
    assert (x * 2).tolist() == [0, 2, 4, 6]


def test_a_bad_index_spoils_one_replay():
    x, positions = numbers(), torch.tensor([1, 9]).to("ocl")
    graph, y = capture(lambda: x[positions] + 1)
    for _ in range(2):
        positions.copy_(torch.tensor([1, 9]))
        graph.replay()
        for _ in range(2):
            with pytest.raises(IndexError, match="out of range"):
                y.tolist()
        positions.copy_(torch.tensor([1, 3]))
        graph.replay()
        assert y.tolist() == [2, 4]


def test_a_spoiled_input_spoils_the_results():
    spoiled = numbers()[torch.tensor([1, 9]).to("ocl")]
    with pytest.raises(IndexError):
        torch.ocl.synchronize()
    graph, y = capture(lambda: spoiled + 1)
    graph.replay()
    with pytest.raises(IndexError, match="comes from that call"):
        y.tolist()


def test_a_graph_keeps_all_that_it_touches_and_then_gives_it_back():
    def reserved():
        torch.ocl.empty_cache()
        return torch.ocl.memory_reserved()

    gc.collect()
    before = reserved()
    inputs = [numbers(), numbers()]
    graph, y = capture(lambda: inputs.pop().add_(1) * 2 + inputs[0] * 2)
    inputs.clear()
    core.clear_routes()
    assert reserved() > before
    bystanders = [torch.zeros(4, device="ocl") for _ in range(8)]
    graph.replay()
    del graph
    assert y.tolist() == [2, 6, 10, 14] and all(tensor.tolist() == [0] * 4 for tensor in bystanders)
    del y, bystanders
    assert reserved() == before


def test_graphs_that_share_a_pool_share_their_temporaries():
    x = torch.ones(1 << 16, device="ocl")
    first, y = capture(lambda: (x * 2 * 2)[:4] * 2)
    before = torch.ocl.memory_reserved()
    second, z = capture(lambda: (x * 3 * 3)[:4] + y, pool=first.pool())
    assert torch.ocl.memory_reserved() - before < x.nbytes and second.pool() == first.pool()
    first.replay()
    first.reset()
    third, _ = capture(lambda: x * 5, pool=torch.ocl.graph_pool_handle())
    assert torch.ocl.memory_reserved() - before >= x.nbytes
    third.replay(), second.replay()
    assert z.tolist() == [17] * 4


def test_copies_fills_and_pinned_transfers_replay():
    x, source, target = numbers(), torch.zeros(4).pin_memory(), torch.zeros(4).pin_memory()

    def work():
        grown = source.to("ocl", non_blocking=True).resize_(1024)
        target.copy_(grown[:4] * x + torch.tensor(0.5, device="ocl"), non_blocking=True)

    graph, _ = capture(work)
    for value in (1, 2):
        source.fill_(value)
        graph.replay()
        torch.ocl.synchronize()
        assert target.tolist() == [value * position + 0.5 for position in range(4)]


def test_deterministic_mode_fills_new_memory_on_each_replay():
    torch.use_deterministic_algorithms(True)
    try:
        graph, y = capture(lambda: torch.empty(4, device="ocl"))
    finally:
        torch.use_deterministic_algorithms(False)
    y.zero_()
    graph.replay()
    assert y.cpu().isnan().all()


def test_a_planner_may_use_the_device_during_a_capture():
    x, seen = numbers(), []

    def planner(p, tensor):
        seen.append((x * 2).tolist())
        return p.empty_like(tensor)

    graph, y = capture(lambda: launcher.run(planner, x).copy_(x))
    graph.replay()
    assert seen == [[0, 2, 4, 6]] and y.tolist() == [0, 1, 2, 3]


@pytest.mark.slow
def test_find_runs_outside_the_recording(monkeypatch):
    timed, milliseconds = [], timer.milliseconds
    monkeypatch.setattr(timer, "milliseconds", lambda *arguments: timed.append(1) or milliseconds(*arguments))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    x, weight = torch.randn(1, 3, 7, 9), torch.randn(5, 3, 3, 3)
    on_device = x.to("ocl"), weight.to("ocl")
    graph, y = capture(lambda: torch.conv2d(*on_device))
    graph.replay()
    assert timed
    assert_close(y.cpu(), torch.conv2d(x, weight))


def test_profile_sees_replayed_launches_and_verify_lets_a_capture_pass(tmp_path):
    x = numbers()
    with torch_ocl.verify(), torch_ocl.profile() as profile:
        graph, y = capture(lambda: x * 2 + x)
        graph.replay()
    assert {row.name: row.launches for row in profile.by_op() if row.launches} == {"Graph.replay": 2}
    assert y.tolist() == [0, 3, 6, 9]
    graph.debug_dump(tmp_path / "steps")
    assert (tmp_path / "steps").read_text().split() == [
        run.program.kernel.template for run in profile.calls[-1].kernels
    ]


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_replay_as_they_run(seed):
    def program(tensors):
        chooser, live = random.Random(seed), list(tensors)
        for _ in range(30):
            a, b = chooser.choice(live), chooser.choice(live)
            match chooser.randrange(4):
                case 0:
                    live.append(a + b)
                case 1:
                    a.add_(1)
                case 2:
                    live.append(a * 0.5)
                case 3 if len(live) > 2:
                    del live[chooser.randrange(len(live))]
        return live

    ours, theirs = [numbers(), numbers()], [torch.arange(4.0), torch.arange(4.0)]
    graph, results = capture(lambda: program(ours))
    for _ in range(3):
        graph.replay()
        assert_close([tensor.cpu() for tensor in results + ours], program(theirs) + theirs)


@pytest.mark.skipif(not hasattr(torch.accelerator, "Graph"), reason="this torch has no accelerator graphs")
def test_the_accelerators_graph():
    x, first = numbers(), torch.accelerator.Graph()
    with torch.Stream() as stream, first:
        assert stream.is_capturing()
        y = x * 2
    second = torch.accelerator.Graph(pool=first.pool())
    with pytest.raises(RuntimeError, match="cannot capture"), second:
        y.tolist()
    with second:
        z = y + x
    first.replay(), second.replay()
    assert z.tolist() == [0, 3, 6, 9] and second.pool() == first.pool()


def test_cudas_names():
    with as_cuda():
        x, graph = numbers(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(cuda_graph=graph, pool=torch.cuda.graph_pool_handle(), stream=torch.cuda.Stream()):
            assert torch.cuda.is_current_stream_capturing()
            y = x * 2
        graph.replay()
        assert torch.cuda.make_graphed_callables(lambda x: x * 2, (x,))(y).tolist() == [0, 4, 8, 12]


def test_graphed_callables_train_as_the_originals_do():
    model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 3)).to("ocl")
    twin = copy.deepcopy(model)
    samples = (torch.zeros(6, 4, device="ocl"),), (torch.zeros(6, 8, device="ocl", requires_grad=True),)
    with warnings.catch_warnings(action="error"):
        torch.ocl.make_graphed_callables(tuple(model), samples)
    for _ in range(3):  # gradients add up
        x = torch.randn(6, 4).to("ocl")
        with torch_ocl.profile() as profile:
            y = model(x)
        assert "aten::addmm" not in [row.name for row in profile.by_op()]
        for output in (y, twin(x)):
            (output * output).sum().backward()
    assert_close(*([parameter.grad.cpu() for parameter in each.parameters()] for each in (model, twin)))
    with pytest.raises(ValueError, match="captured for"):
        model(x[:1])
    with pytest.raises(ValueError, match="requires a gradient"):
        model(x.requires_grad_())
    assert model.eval()(x[:1]).shape == (1, 3)


def test_a_graphed_function_keeps_the_structure_of_its_results():
    graphed = torch.ocl.make_graphed_callables(
        lambda pair: {"product": pair[0] * pair[1], "rest": (pair[1] * 2, None)},
        ([numbers().requires_grad_(), numbers()],),
    )
    x = numbers().requires_grad_()
    results = graphed([x, numbers() + 1])
    results["product"].sum().backward()
    assert x.grad.tolist() == [1, 2, 3, 4] and results["rest"][1] is None and not results["rest"][0].requires_grad
