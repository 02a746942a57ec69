"""How attention's kernels get their tilings: by estimates, from the find-db, and by Find."""

import itertools
import math
import random
import typing
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from ops.test_attention import assert_accurate, awkward_bias, operands, plans, running_on
from support import card

from torch_ocl import tuning
from torch_ocl.attention.solvers import SOLVERS
from torch_ocl.attention.tunable import Problem, Role
from torch_ocl.cli import main
from torch_ocl.gemm.backends import units
from torch_ocl.plan import Builder, Capabilities, Settings
from torch_ocl.runtime import devices, limits
from torch_ocl.runtime.compiler import compile_plan
from torch_ocl.runtime.native import core
from torch_ocl.targets.profiles import profiles
from torch_ocl.tuning import archive, choice, modes, system_db, timer, user_db
from torch_ocl.tuning.checker import TOLERANCES, Checker
from torch_ocl.tuning.problem import parse
from torch_ocl.tuning.ranker import FARTHEST
from torch_ocl.tuning.records import Candidate, Ranking, Timing
from torch_ocl.tuning.search import Search
from torch_ocl.tuning.task import Task

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
ROLES = typing.get_args(Role)
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def empty_dbs(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTORCH_OCL_DB_DIR", str(tmp_path / "user"))
    monkeypatch.setenv(system_db.VARIABLE, str(tmp_path / "system"))
    core.clear_routes()
    yield
    core.clear_routes()


def problem(role="forward", size=64, dtype=BF16, length=100, has_bias=False):
    """What `plans` poses."""
    return Problem(dtype, 2, 4, 4, length, length, size, size, False, has_bias, role)


def tilings(plan):
    return [tiling for launch in plan.launches if (tiling := dict(launch.kernel.constants).get("tiling"))]


def store_winner(device, posed, solver, config):
    task, timings = Task(Builder(device), posed, SOLVERS, None), (Timing(solver, 1, config, 1e-3, 0),)
    assert Candidate(solver, config) in task.configs
    user_db.current().remember(task.record(timings, Ranking(timings, task.versions)))


@pytest.mark.parametrize(
    ("device", "name"),
    [(card(90), "wgmma"), (card(86), "mma"), (card(75), "tiles"), (Capabilities(kind="cpu"), "vectors")],
    ids=["wgmma", "mma", "tiles", "vectors"],
)
def test_estimates_pick_the_best_units_and_one_program_for_all_lengths(device, name):
    for role, size in itertools.product(ROLES, (32, 64, 128)):
        picks = [tuning.choose(Builder(device), problem(role, size, length=n), SOLVERS) for n in (5, 197, 8192)]
        assert picks[0][0].name == f"attention_{name}" and picks[0] == picks[1] == picks[2]


def rows_by_role(device, size, has_bias=False):
    """How many rows share each read of local memory, and whether the tilings are lean."""
    p, chosen = Builder(replace(device, matrix_units="none")), []
    for posed in (problem(role, size, has_bias=has_bias) for role in ROLES):
        solver, config = tuning.choose(p, posed, SOLVERS)
        chosen.append(solver.tiling(p, posed, config))
    (is_lean,) = {tiling.is_lean for tiling in chosen}
    return [tiling.block * tiling.members // tiling.items for tiling in chosen], is_lean


@pytest.mark.parametrize("name", ["rx580", "uhd620", "iris-xe", "arc-a770", "arc-b580"])
def test_lean_tiles_take_the_most_rows_that_do_not_spill(name):
    device = profiles()[name].capabilities
    assert rows_by_role(device, 64) == ([4, 4, 3], True)
    assert rows_by_role(device, 64, has_bias=True) == ([4, 3, 3], True)
    assert rows_by_role(device, 128) == rows_by_role(device, 128, has_bias=True) == ([3, 3, 2], True)
    assert rows_by_role(limits.apply(device, [("registers", 64)]), 128) == ([1, 1, 1], True)


def test_amds_newer_chips_have_registers_for_four_rows():
    assert rows_by_role(profiles()["rx6700"].capabilities, 128, has_bias=True) == ([4, 4, 4], True)


def test_ample_registers_keep_unrolled_tiles_even_without_ptx():
    assert rows_by_role(card(90), 64) == ([8, 8, 8], False)
    assert rows_by_role(card(0), 64) == rows_by_role(card(0), 128) == ([4, 4, 4], False)


def test_units_that_fail_their_self_test_are_not_offered(monkeypatch):
    monkeypatch.setattr(units, "passes_self_test", lambda *_: False)
    assert list(Task(Builder(card(90)), problem(), SOLVERS, None).solvers) == ["attention_tiles"]
    assert {tiling.backend for plan in plans(card(90), 100, 100, dtype=BF16) for tiling in tilings(plan)} == {"tiles"}


def test_mma_serves_where_only_wgmma_fails_its_self_test(monkeypatch):
    monkeypatch.setattr(units, "passes_self_test", lambda backend, _: backend.name != "wgmma")
    assert {tiling.instruction for plan in plans(card(90), 100, 100, dtype=BF16) for tiling in tilings(plan)} == {"mma"}


def test_every_config_keeps_its_back_ends_limits():
    draw = random.Random(0)
    for _ in range(200):
        device = draw.choice(
            [card(90), card(86), Capabilities(), Capabilities(work_group=128), Capabilities(work_group=64)]
        )
        p = Builder(device, Settings(precision=draw.choice(["default", "high", "highest"])))
        size = draw.randint(1, draw.choice([128, 512]))
        posed = problem(draw.choice(ROLES), size, draw.choice([F32, F16]), has_bias=draw.random() < 0.5)
        task = Task(p, posed, SOLVERS, None)
        assert task.candidates and parse(posed.key)[0] == posed
        for solver, config in map(task.resolve, task.candidates):
            tiling = solver.tiling(p, posed, config)
            is_wgmma = tiling.instruction == "wgmma"
            assert tiling.items <= device.work_group and tiling.items * tiling.registers <= 64 << 10
            assert tiling.local_bytes(posed.outer_tensors) <= (227 << 10 if is_wgmma else device.local_memory)
            assert tiling.backend != "matrix" or (tiling.items % 64 == 0 and tiling.items == 2 * tiling.block)
            assert tiling.block % 64 == 0 if is_wgmma else not tiling.registers


def test_a_stored_ranking_decides_unless_the_run_is_deterministic():
    store_winner(card(90), problem(), "attention_wgmma", "block=128 stages=1 tile=32")
    (tiling,) = tilings(plans(card(90), 100, 100, dtype=BF16)[0])
    assert (tiling.block, tiling.stages, tiling.tile) == (128, 1, 32)
    _, config = tuning.choose(Builder(card(90), Settings(deterministic=True)), problem(), SOLVERS)
    assert config == {"block": 64, "stages": 2, "tile": 64}


def test_the_gradients_split_each_operand_once_whichever_solvers_they_get():
    def splits_and_backends():
        plan = plans(card(90), 100, 100, 128)[1]
        splits = sum("split" in launch.kernel.template for launch in plan.launches)
        return splits, [tiling.backend for tiling in tilings(plan)]

    assert splits_and_backends() == (3, ["matrix", "matrix"])  # here the query is also grad_out
    store_winner(card(90), problem("query_gradient", 128, F32), "attention_tiles", "block=64 items=256")
    assert splits_and_backends() == (3, ["tiles", "matrix"])


def test_a_workspace_limit_leaves_attention_its_planes():
    solver, _ = tuning.choose(Builder(card(90), Settings(workspace_limit=0)), problem(size=128, dtype=F32), SOLVERS)
    assert solver.name == "attention_wgmma"


@pytest.mark.parametrize(("names", "chosen"), [("tiles,direct", "wgmma"), ("attention_tiles", "tiles")])
def test_only_its_own_names_narrow_its_solvers(monkeypatch, names, chosen):
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", names)
    assert tuning.choose(Builder(card(90)), problem(), SOLVERS)[0].name == f"attention_{chosen}"


def test_the_list_for_a_system_db_has_one_problem_for_each_kernel():
    lines = (Path(__file__).parents[2] / "benchmarks/attention_problems.txt").read_text().splitlines()
    posed = [parse(line)[0] for line in lines if not line.startswith("#")]
    assert min(math.dist(a.features, b.features) for a, b in itertools.combinations(posed, 2)) >= FARTHEST


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("key_heads=4", "key_heads=3", "multiple of key_heads"), ("head_size=64", "head_size=513", "up to 512")],
)
def test_an_impossible_problem_is_refused(old, new, cause):
    with pytest.raises(ValueError, match=cause):
        parse(problem().key.replace(old, new))


@slow
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(("name", "dtype"), [("vectors", F32), ("vectors", BF16), ("wgmma", F32)], ids=str)
def test_find_accepts_a_right_result_and_catches_a_wrong_one(monkeypatch, role, name, dtype):
    def time_of_best():
        task = Task(devices.device().builder(), posed, SOLVERS, None)
        search = Search(task)
        search.run([modes.by_estimates(task)[0].candidate])
        return search.results[0].time_ms

    posed, scratch = Problem(dtype, 2, 4, 2, 70, 50, 70, 24, True, True, role), Problem.scratch
    with running_on(name):
        assert time_of_best()

        def with_another_scale(self):
            right = scratch(self)
            return replace(right, operands=replace(right.operands, others={**right.operands.others, "scale": 2.0}))

        monkeypatch.setattr(Problem, "scratch", with_another_scale)
        assert time_of_best() is None


@slow
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(("queries", "keys"), [(16384, 64), (256, 16384)])
def test_finds_tolerance_exceeds_rounding_and_not_the_results(role, queries, keys):
    task = Task(
        devices.device().builder(), Problem(BF16, 1, 2, 1, queries, keys, 64, 64, False, True, role), SOLVERS, None
    )
    checker, plan = Checker(task), task.plan(modes.by_estimates(task)[0].candidate)
    compile_plan(plan, devices.device(), role).run(devices.device().index, checker.tensors, [], None)
    sizes = checker.tensors[2].cpu().double().abs() / (TOLERANCES[BF16] * task.problem.magnitude)
    assert 2 < sizes.max() < 1 / torch.finfo(BF16).eps


@slow
@pytest.mark.parametrize(("name", "dtype"), [("vectors", F32), ("tiles", F32), ("mma", F16), ("wgmma", BF16)], ids=str)
def test_every_config_is_right(monkeypatch, name, dtype):
    def nth(p, task):
        own = [option for option in modes.by_estimates(task) if option.candidate.solver == f"attention_{name}"]
        counts.append(len(own))
        return [own[index % len(own)]]

    monkeypatch.setattr(choice, "_options", nth)
    inputs = *operands(1, 2, 1, 133, 150, 64, dtype=dtype), awkward_bias(1, 2, 133, 150, dtype=dtype)
    index, counts = 0, [1]
    with running_on(name):
        while index < max(counts):
            core.clear_routes()
            assert_accurate(*inputs, dropout=0.25, is_causal=True)
            index += 1
    assert index > 1


@slow
def test_models_time_nothing_until_find_is_asked_for(monkeypatch):
    def train():
        core.clear_routes()
        inputs = [tensor.to("ocl").requires_grad_() for tensor in operands(1, 2, 2, 40, 40, 32)]
        F.scaled_dot_product_attention(*inputs).sum().backward()
        return {parse(record.problem)[0].role for record in user_db.current().everything() if record.ranking}

    timed, milliseconds = [], timer.milliseconds
    monkeypatch.setattr(timer, "milliseconds", lambda *args: timed.append(args) or milliseconds(*args))
    assert not train() and not timed
    monkeypatch.setenv("PYTORCH_OCL_FIND_MODE", "hybrid")
    assert train() == set(ROLES)
    assert all(timing.time_ms for record in user_db.current().everything() for timing in record.timings)


@slow
def test_build_adds_attention_to_a_system_db(tmp_path):
    (tmp_path / "problems").write_text(problem(size=32, dtype=F32).key)
    assert main(["db", "build", str(tmp_path / "problems")]) == 0
    ((record,),) = map(archive.read, (tmp_path / "system").iterdir())
    assert record.problem == problem(size=32, dtype=F32).key and record.ranking.timings[0].time_ms
