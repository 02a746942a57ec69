"""The find modes, enforcement, filters, faulty solvers, and what a model's ops do."""

import logging
from dataclasses import replace

import pytest
import torch

from torch_ocl import conv, fallback
from torch_ocl.runtime import settings
from torch_ocl.tuning import archive, choice, search, timer, user_db


def names(solutions):
    return [solution.solver for solution in solutions]


def sources(solutions):
    return {solution.source for solution in solutions}


def ship(lab, change=lambda record: record):
    """Moves what the user's db holds to a new system db."""
    db, folder = user_db.current(), lab.folder / "shipped"
    folder.mkdir()
    archive.write(folder / "device.jsonl", map(change, db.everything()))
    db.delete([record.key for record in db.everything()])
    lab.timed.clear()
    return folder


@pytest.fixture
def shipped(lab, monkeypatch):
    conv.find(lab.problem)
    monkeypatch.setenv("PYTORCH_OCL_SYSTEM_DB_DIR", str(ship(lab)))


@pytest.fixture
def run_op(lab, monkeypatch):
    """Runs the problem as a model would, and returns the solver chosen."""
    chosen = []
    monkeypatch.setattr(choice, "observers", [lambda task, option: chosen.append(option.candidate.solver)])

    def run():
        input, weight = torch.randn(lab.problem.input), torch.randn(lab.problem.weight)
        result = torch.conv2d(input.to("ocl"), weight.to("ocl"), padding=1)
        torch.testing.assert_close(result.cpu(), torch.conv2d(input, weight, padding=1))
        return chosen[-1]

    return run


@pytest.mark.parametrize(
    "mode, first, second",
    [("normal", "measured", "measured"), ("fast", "estimated", "estimated"), ("dynamic_hybrid", "measured", "user_db")]
    + [("trust_verify", "measured", "user_db"), (None, "measured", "user_db")],
)
def test_a_miss_and_then_a_hit(lab, mode, first, second):
    assert [sources(conv.find(lab.problem, mode=mode)) for _ in range(2)] == [{first}, {second}]
    assert len(lab.timed) == 3 * [first, second].count("measured")


def test_hybrid_also_times_specialised_builds_of_the_best(lab, monkeypatch):
    monkeypatch.setattr(search, "SPECIALISED_CANDIDATES", 1)
    lab.solvers[:] = lab.solvers[:1]
    conv.find(lab.problem, mode="hybrid")
    (record,) = user_db.current().everything()
    assert {timing.config: timing.time_ms for timing in record.ranking.timings} == {
        "variant=0": 3,
        "variant=0 specialised": 3,
    }


def test_exhaustive_times_the_configs_that_were_left_out(lab):
    lab.solvers[:] = [lab.solver("many", *((4 * index, 9.0 - index, 1.0 + index) for index in range(7)))]
    assert (conv.find(lab.problem)[0].config, len(lab.timed)) == ({"variant": 3}, 4)
    assert (conv.find(lab.problem, exhaustive=True)[0].config, len(lab.timed)) == ({"variant": 6}, 7)
    assert conv.solutions(lab.problem)[0].config == {"variant": 6}


def test_a_hopeless_solver_is_never_run_and_blocks_nothing(lab):
    lab.solvers.append(lab.solver("naive", (0, 1e5, 1e5)))
    assert names(conv.find(lab.problem)) == names(conv.stored(lab.problem)) == ["fast", "middle", "slow"]
    assert "naive" not in lab.timed
    assert names(conv.solutions(lab.problem, solver="naive")) == ["naive"]


def test_the_time_budget_ends_a_search(lab, monkeypatch):
    monkeypatch.setattr(search, "BUDGET_MS", 4)
    assert names(conv.find(lab.problem)) == ["middle", "slow"]


@pytest.mark.parametrize("fault", ["throws", "wrong", "unwritten"])
@pytest.mark.parametrize("estimate", [0.1, 9.0], ids=["timed first", "timed last"])
def test_a_faulty_solver_is_dropped_and_logged(lab, caplog, fault, estimate):
    lab.solvers.append(lab.solver("faulty", (0, 0.1, estimate), fault=fault))
    with caplog.at_level(logging.WARNING, "torch_ocl"):
        assert names(conv.find(lab.problem)) == ["fast", "middle", "slow"]
    assert "dropped the solver faulty" in caplog.text
    assert names(conv.stored(lab.problem)) == names(conv.solutions(lab.problem)) == ["fast", "middle", "slow"]


def test_a_search_in_which_everything_fails_stores_nothing(lab, monkeypatch):
    monkeypatch.setattr(timer, "milliseconds", lambda *_: 1 / 0)
    assert (conv.find(lab.problem), user_db.current().everything()) == ([], [])


def test_a_new_version_or_a_new_solver_is_all_that_is_timed_again(lab):
    conv.find(lab.problem)
    lab.timed.clear()
    lab.solvers[1].version = 2
    lab.solvers.append(lab.solver("new", (0, 0.5, 5.0)))
    assert conv.stored(lab.problem) is None
    assert (conv.find(lab.problem)[0].solver, sorted(lab.timed)) == ("new", ["middle", "new"])


@pytest.mark.parametrize("change", [{"precision": "high"}, {"limits": (("work_group", 64),)}])
def test_precision_and_masks_are_in_the_key(lab, change):
    conv.find(lab.problem)
    with settings.scoped(**change):
        assert conv.stored(lab.problem) is None


def test_a_filter_stores_timings_but_no_ranking(lab, monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", "SLOW, middle")
    assert names(conv.find(lab.problem)) == ["middle", "slow"]
    assert conv.stored(lab.problem) is None
    monkeypatch.delenv("PYTORCH_OCL_FIND_ONLY_SOLVER")
    conv.find(lab.problem)
    assert lab.timed == ["slow", "middle", "fast"]


def test_a_gemm_core_in_the_filter_leaves_convolution_its_solvers(lab, monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", "tiles")
    assert len(conv.find(lab.problem)) == 3
    assert user_db.current().everything() == []


def test_an_op_that_no_allowed_solver_serves_says_why(lab, run_op, monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", "middle")
    lab.solvers[1].variants = []
    with fallback.forbid(), pytest.raises(NotImplementedError, match="PYTORCH_OCL_FIND_ONLY_SOLVER"):
        run_op()


@pytest.mark.parametrize("name", ["MODE", "ENFORCE", "ONLY_SOLVER", "INSUFFICIENT_WORKSPACE_ALLOW_DB_UPDATE"])
def test_a_bad_value_names_its_variable(lab, monkeypatch, name):
    monkeypatch.setenv(f"PYTORCH_OCL_FIND_{name}", "bogus")
    with pytest.raises(ValueError, match=f"PYTORCH_OCL_FIND_{name} is 'bogus'; the choices are"):
        conv.find(lab.problem, 0)


@pytest.mark.parametrize(
    "enforce, timed, is_kept",
    [
        ("none", 0, True),
        ("db_update", 6, True),
        ("search", 2, True),
        ("search_db_update", 8, True),
        ("db_clean", 0, False),
    ],
)
def test_enforcement(lab, monkeypatch, enforce, timed, is_kept):
    lab.solvers[0].variants = [(4 * index, 3.0, 1.0 + index) for index in range(6)]
    conv.find(lab.problem)
    lab.timed.clear()
    monkeypatch.setenv("PYTORCH_OCL_FIND_ENFORCE", enforce)
    assert len(conv.find(lab.problem)) == 3
    assert (len(lab.timed), conv.stored(lab.problem) is not None) == (timed, is_kept)


def test_the_system_db_answers_until_the_user_has_a_ranking(lab, shipped):
    assert sources(conv.find(lab.problem)) == sources(conv.solutions(lab.problem)) == {"system_db"}
    assert (lab.timed, conv.stored(lab.problem)) == ([], None)
    lab.solvers[2].variants = [(4000, 9.0, 3.0)]
    conv.find(lab.problem, mode="normal")
    assert [(solution.solver, solution.source) for solution in conv.solutions(lab.problem, count=1)] == [
        ("middle", "user_db")
    ]


@pytest.mark.parametrize("time_ms, timed, best", [(1.1, 1, "fast"), (2.5, 3, "middle")])
def test_trust_verify_times_the_system_dbs_winner(lab, shipped, time_ms, timed, best):
    lab.solvers[2].variants = [(4000, time_ms, 3.0)]
    assert conv.find(lab.problem, mode="trust_verify")[0].solver == conv.stored(lab.problem)[0].solver == best
    assert len(lab.timed) == timed


@pytest.mark.parametrize("time_ms, timed", [(1.0, 2), (2.5, 3)])
def test_trust_verify_times_the_rankers_best_two(lab, shipped, time_ms, timed):
    lab.solvers[2].variants = [(4000, time_ms, 3.0)]
    conv.find(replace(lab.problem, input=(3, 3, 6, 5)), mode="trust_verify")
    assert len(lab.timed) == timed


def test_the_ranker_learns_from_the_users_records_of_like_problems(lab):
    similar = replace(lab.problem, input=(4, 3, 9, 9))
    unlike = conv.Problem((64, 2048, 7, 7), (8192, 2048, 1, 1), direction="backward_weights")
    assert [(solution.solver, solution.source) for solution in conv.solutions(similar, count=1)] == [
        ("slow", "estimated")
    ]
    conv.find(lab.problem)
    assert [(solution.solver, solution.source) for solution in conv.solutions(similar, count=1)] == [
        ("fast", "learned")
    ]
    assert sources(conv.solutions(unlike)) == {"estimated"}
    assert len(lab.timed) == 3


def test_the_ranker_prefers_the_same_device_then_vendor_then_class(lab, monkeypatch):
    conv.find(lab.problem)
    (record,) = user_db.current().everything()
    user_db.current().delete([record.key])
    other_class = {"kind": "cpu" if record.device.is_gpu else "gpu"}
    relatives = [
        (other_class, None),
        ({"name": "a", "vendor": "b"}, "middle"),
        ({"name": "a"}, "fast"),
        ({"driver": "old"}, "slow"),
    ]
    for changes, winner in relatives:
        timings = tuple(
            timing._replace(time_ms=1.0 if timing.solver == (winner or "fast") else 5.0) for timing in record.timings
        )
        user_db.current().merge([replace(record, device=replace(record.device, **changes), timings=timings)])
        (best,) = conv.solutions(lab.problem, count=1)
        assert (best.solver, best.source) == ((winner, "learned") if winner else ("slow", "estimated"))


def test_models_use_immediate_mode_and_see_a_later_find(lab, run_op):
    assert (run_op(), lab.timed) == ("slow", [])
    assert not user_db.current().path.exists()
    conv.find(lab.problem)
    assert run_op() == "fast"


@pytest.mark.parametrize("switch", ["ocl", "cudnn", "variable"])
def test_models_run_find_when_asked(lab, run_op, monkeypatch, switch):
    if switch == "variable":
        monkeypatch.setenv("PYTORCH_OCL_FIND_MODE", "dynamic_hybrid")
    else:
        monkeypatch.setattr(getattr(torch.backends, switch), "benchmark", True)
    state = torch.ocl.get_rng_state()
    assert (run_op(), len(lab.timed)) == ("fast", 3)
    assert torch.equal(state, torch.ocl.get_rng_state())


def test_deterministic_algorithms_ignore_every_timing(lab, run_op):
    conv.find(lab.problem)
    torch._C._set_deterministic_algorithms(True)
    try:
        with settings.scoped(benchmark=True):
            assert (run_op(), len(lab.timed)) == ("slow", 3)
    finally:
        torch._C._set_deterministic_algorithms(False)
