"""What Find does with less workspace than its solvers want."""

import warnings

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from torch_ocl import conv
from torch_ocl.runtime import devices
from torch_ocl.runtime import settings as ocl_settings
from torch_ocl.runtime.limits import limited

pytestmark = pytest.mark.filterwarnings("ignore::torch_ocl.conv.WorkspaceWarning")


def names(solutions):
    return [solution.solver for solution in solutions]


def test_the_size_lets_every_solver_run(lab):
    assert conv.workspace_size(lab.problem) == 4000
    found = conv.find(lab.problem, 4000)
    assert [(solution.solver, solution.time_ms, solution.workspace, solution.source) for solution in found] == [
        ("fast", 1, 4000, "measured"),
        ("middle", 2, 1000, "measured"),
        ("slow", 3, 0, "measured"),
    ]
    assert names(conv.stored(lab.problem)) == ["fast", "middle", "slow"]


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(workspace=st.integers(0, 5000), count=st.integers(1, 4))
def test_a_lookup_filters_before_it_cuts(lab, workspace, count):
    expected = [solution.solver for solution in conv.find(lab.problem) if solution.workspace <= workspace][:count]
    assert names(conv.find(lab.problem, workspace, count)) == expected
    assert names(conv.solutions(lab.problem, workspace, count)) == expected
    assert len(lab.timed) == 3


def test_heuristics_filter_before_they_cut(lab):
    lab.solvers[0].variants = [(0, 3.0, 9.0)]
    assert names(conv.solutions(lab.problem, count=1)) == ["middle"]
    assert names(conv.solutions(lab.problem, 0, count=1)) == ["slow"]


def test_a_short_search_keeps_its_timings_but_no_ranking(lab):
    for workspace, timed, best in [(0, ["slow"], "slow"), (0, [], "slow"), (3999, ["middle"], "middle")]:
        lab.timed.clear()
        assert (conv.find(lab.problem, workspace)[0].solver, lab.timed) == (best, timed)
        assert conv.stored(lab.problem) is None
    lab.timed.clear()
    assert [solution.source for solution in conv.find(lab.problem)] == ["measured", "user_db", "user_db"]
    assert (lab.timed, names(conv.stored(lab.problem))) == (["fast"], ["fast", "middle", "slow"])


def test_a_short_ranking_can_be_allowed_and_normal_mode_cures_it(lab, monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_FIND_INSUFFICIENT_WORKSPACE_ALLOW_DB_UPDATE", "1")
    conv.find(lab.problem, 0)
    assert names(conv.stored(lab.problem)) == names(conv.find(lab.problem)) == ["slow"]
    conv.find(lab.problem, mode="normal")
    assert names(conv.stored(lab.problem)) == ["fast", "middle", "slow"]


def test_a_whole_ranking_keeps_each_solvers_leanest_config(lab):
    hungry = [(400 * size, 0.5, 0.1) for size in range(1, 7)]
    lab.solvers.append(lab.solver("flexible", *hungry, (0, 0.75, 5.0)))
    assert conv.find(lab.problem)[0].workspace > 0
    lab.timed.clear()
    assert [(solution.solver, solution.time_ms) for solution in conv.find(lab.problem, 0, 1)] == [("flexible", 0.75)]
    assert not lab.timed


def test_one_warning_for_each_problem_gives_the_bytes(lab):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        conv.find(lab.problem, 10)
        conv.find(lab.problem, 0)
    (warning,) = caught
    assert all(text in str(warning.message) for text in ("10 bytes", "fast needs 4000", "middle needs 1000"))


def test_free_memory_and_the_largest_buffer_cap_it(lab, monkeypatch):
    with limited(largest_buffer=2000):
        assert names(conv.find(lab.problem)) == ["middle", "slow"]
    result_bytes = 4 * 2 * 4 * 6 * 5
    monkeypatch.setattr(devices, "free_memory", lambda index: result_bytes + 999)
    assert names(conv.find(lab.problem)) == ["slow"]
    assert conv.stored(lab.problem) is None


@pytest.mark.parametrize("limit, used", [(None, 4000), (3999, 1000), (0, 0)])
def test_an_op_takes_no_more_than_the_limit(lab, limit, used):
    conv.find(lab.problem)
    input, weight = (torch.ones(sizes, device="ocl") for sizes in (lab.problem.input, lab.problem.weight))
    before = torch.ocl.memory_stats()["requested_bytes.all.allocated"]
    with ocl_settings.scoped(workspace_limit=limit):
        result = torch.conv2d(input, weight, padding=1)
    assert torch.ocl.memory_stats()["requested_bytes.all.allocated"] - before == used + result.nbytes
