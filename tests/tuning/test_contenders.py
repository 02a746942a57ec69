import random

import torch

from torch_ocl import conv, gemm, tuning
from torch_ocl.conv.solvers import SOLVERS
from torch_ocl.plan import Builder, Settings
from torch_ocl.tuning import modes, system_db
from torch_ocl.tuning.task import Task


def h100():
    return next(device for device in system_db.files().values() if "H100" in device.name)


def product(m, n=4096, k=1024, dtype=torch.float32):
    return gemm.Problem(1, m, n, k, dtype, True, True, False)


def test_a_choice_among_contenders_is_that_among_all():
    generator = random.Random(0)
    for _ in range(40):
        sizes = [int(2 ** generator.uniform(0, 13)) for _ in range(3)]
        problem = product(*sizes, generator.choice([torch.float32, torch.bfloat16]))
        task = Task(Builder(h100()), problem, gemm.SOLVERS, None)
        assert tuning.choose(Builder(h100()), problem, gemm.SOLVERS) == task.resolve(next(modes.immediate(task))[0])


def test_the_same_holds_for_convolutions():
    draw = random.Random(0)
    for _ in range(20):
        batch, channels, filters, side = (draw.randint(3, most) for most in (70, 300, 300, 90))
        taps, direction = draw.choice([1, 3]), draw.choice(["forward", "backward_data", "backward_weights"])
        sizes = (batch, channels, side, side), (filters, channels, taps, taps)
        problem = conv.Problem(*sizes, stride=draw.choice([1, 2]), direction=direction).geometry
        task = Task(Builder(h100()), problem, SOLVERS, None)
        assert tuning.choose(Builder(h100()), problem, SOLVERS) == task.resolve(next(modes.immediate(task))[0])


def test_a_clear_loser_is_estimated_once_for_many_sizes(monkeypatch):
    tiles, asked = next(solver for solver in gemm.SOLVERS if solver.name == "tiles"), set()
    estimate = tiles.estimate
    monkeypatch.setattr(tiles, "estimate", lambda p, problem, own: asked.add(problem.m) or estimate(p, problem, own))
    for m in range(3100, 3500, 50):
        solver, _ = tuning.choose(Builder(h100(), Settings(precision="high")), product(m), gemm.SOLVERS)
        assert solver.name == "wgmma"
    assert not asked & set(range(3100, 3500))


def test_an_operand_that_needs_no_copy_is_not_charged_for_one():
    """On an H100, thin takes five times as long."""
    problem = gemm.Problem(1, 153664, 2, 384, torch.float16, True, False, False)
    assert tuning.choose(Builder(h100()), problem, gemm.SOLVERS)[0].name == "wgmma"


def test_a_loser_serves_when_no_contender_fits(recwarn):
    p = Builder(h100(), Settings(precision="high", workspace_limit=0))
    assert tuning.choose(p, product(3100), gemm.SOLVERS)[0].name == "tiles"
