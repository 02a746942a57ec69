"""Timing that nobody asked for. The clock is the test's own."""

import weakref
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import torch_ocl
from torch_ocl import conv
from torch_ocl.plan import Builder
from torch_ocl.runtime import devices, settings
from torch_ocl.runtime.native import core
from torch_ocl.tuning import choice, doubts, ranker, search, system_db, timer
from torch_ocl.tuning.problem import parse
from torch_ocl.tuning.records import fastest_first
from torch_ocl.tuning.task import Task


@pytest.fixture
def loop(lab, monkeypatch):
    """`run` calls a convolution of 30 ms, at that pace. Timing a solver takes a second."""
    lab.solvers[:] = [
        lab.solver("slow", (0, 30.0, 10.0)),
        lab.solver("middle", (1000, 20.0, 20.0)),
        lab.solver("fast", (4000, 10.0, 30.0)),
    ]
    x, w = torch.randn(lab.problem.input), torch.randn(lab.problem.weight)
    state = SimpleNamespace(now=0.0, chosen=[], operands=(x.to("ocl"), w.to("ocl")), expected=F.conv2d(x, w, padding=1))
    scripted_time = timer.milliseconds

    def slow_timing(*arguments):
        state.now += 1
        return scripted_time(*arguments)

    def run(calls, seconds=0.03):
        for _ in range(calls):
            state.now += seconds
            result = F.conv2d(*state.operands, padding=1)
        return result

    monkeypatch.setattr(timer, "milliseconds", slow_timing)
    monkeypatch.setattr(doubts, "clock", lambda: state.now)
    monkeypatch.setattr(doubts, "budget", doubts.Budget())
    monkeypatch.setattr(doubts, "SHARE_OF_RUN", 0.05)
    monkeypatch.setattr(doubts, "_known", weakref.WeakValueDictionary())
    monkeypatch.setattr(choice, "observers", [lambda _, option: state.chosen.append(option.candidate.solver)])
    state.run = run
    return state


def test_a_costly_problem_that_recurs_is_timed_within_its_share_and_kept(lab, loop):
    generators = torch.get_rng_state(), torch.ocl.get_rng_state()
    memory = torch.ocl.memory_allocated()
    for _ in range(25):
        torch.testing.assert_close(loop.run(100).cpu(), loop.expected)
        assert len(lab.timed) <= 0.05 * loop.now
    assert lab.timed == ["slow", "middle", "fast"]
    assert loop.chosen == ["slow", "fast"]  # each planned once
    assert [solution.solver for solution in conv.stored(lab.problem)] == ["fast", "middle", "slow"]
    assert all(map(torch.equal, generators, (torch.get_rng_state(), torch.ocl.get_rng_state())))
    assert torch.ocl.memory_allocated() <= memory


def test_an_idle_process_does_not_time_what_it_seldom_runs(lab, loop):
    loop.run(20, seconds=3600)
    assert lab.timed == []


def test_a_cheap_problem_is_not_even_counted(lab, loop):
    lab.solvers[:] = [lab.solver("slow", (0, 0.3, 0.1)), lab.solver("fast", (1000, 0.1, 0.2))]
    loop.run(1)
    assert not doubts._known


def test_a_later_run_goes_on_where_one_stopped(lab, loop):
    loop.run(30, seconds=10)
    assert lab.timed == ["slow"] and conv.stored(lab.problem) is None
    core.clear_routes()
    loop.run(400, seconds=10)
    assert lab.timed == ["slow", "middle", "fast"] and loop.chosen[-1] == "fast"


@pytest.mark.parametrize("reason", ["fast", "deterministic", "workspace", "profile", "memory", "capture"])
def test_nothing_is_timed_where_that_is_unwelcome(lab, loop, monkeypatch, reason):
    def run():
        loop.run(60, seconds=10)

    if reason == "fast":
        monkeypatch.setenv("PYTORCH_OCL_FIND_MODE", "fast")
        run()
    elif reason == "deterministic":
        torch.use_deterministic_algorithms(True)
        try:
            run()
        finally:
            torch.use_deterministic_algorithms(False)
    elif reason == "memory":
        loop.run(1)
        monkeypatch.setattr(devices, "free_memory", lambda _: 5000)
        run()
    else:
        graph = torch.ocl.graph(torch.ocl.Graph())
        blocks = {
            "workspace": settings.scoped(workspace_limit=1 << 20),
            "profile": torch_ocl.profile(),
            "capture": graph,
        }
        with blocks[reason]:
            run()
    assert lab.timed == []


def test_a_graph_keeps_working_across_the_change(lab, loop):
    with torch.ocl.graph(graph := torch.ocl.Graph()):
        captured = loop.run(1)
    loop.run(400, seconds=10)
    graph.replay()
    assert loop.chosen[-1] == "fast"
    torch.testing.assert_close(captured.cpu(), loop.expected)


def test_a_wrong_solver_is_never_adopted(lab, loop):
    lab.solvers[2].fault = "wrong"
    torch.testing.assert_close(loop.run(400, seconds=10).cpu(), loop.expected)
    assert loop.chosen == ["slow", "middle"]


@pytest.mark.parametrize(("error", "tries"), [(torch.OutOfMemoryError, 3), (RuntimeError, 1)])
def test_a_failure_to_time_does_not_reach_the_program(lab, loop, monkeypatch, error, tries):
    tried = []

    def checker(task):
        tried.append(task)
        raise error("scripted")

    monkeypatch.setattr(search, "Checker", checker)
    torch.testing.assert_close(loop.run(150, seconds=10).cpu(), loop.expected)
    assert len(tried) == tries


def test_the_programs_own_failure_is_not_swallowed(lab, loop):
    loop.run(24, seconds=10)
    torch.zeros(3).to("ocl")[torch.tensor([5]).to("ocl")]
    with pytest.raises(IndexError):
        loop.run(5)


def test_the_ranker_is_sure_only_of_a_near_winner_on_the_same_device():
    record = next(record for record in system_db.everything() if record.device.is_gpu and "conv" in record.problem)
    problem, solvers = parse(record.problem)
    winner, *_ = (timing.candidate for timing in fastest_first(record.ranking.timings))

    def is_sure(device, problem, candidate):
        return ranker.is_sure(Task(Builder(device), problem, solvers, None), candidate)

    assert is_sure(record.device, problem, winner)
    assert not is_sure(record.device, problem, winner._replace(solver="another"))
    assert not is_sure(replace(record.device, name="another"), problem, winner)
    assert not is_sure(record.device, conv.Problem((24, 512, 7, 7), (4096, 512, 7, 7)).geometry, winner)
