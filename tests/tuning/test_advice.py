"""What `torch-ocl run --profile` advises, from scripted times."""

import argparse
import json
import os
import shlex
from pathlib import Path

import pytest

from torch_ocl import conv
from torch_ocl.cli import advice, main
from torch_ocl.dispatch.profile import profiles
from torch_ocl.dispatch.profile.profiles import KernelRun, OpCall

ARGUMENTS = argparse.Namespace(verify=False, as_cuda=False, is_module=False, script=["train.py"])
CONVOLVES = """
import torch
x, w = torch.ones(2, 3, 6, 5).to("ocl"), torch.ones(4, 3, 3, 3).to("ocl")
for _ in range(20):
    torch.nn.functional.conv2d(x, w, padding=1)
"""


def steps(count=200, op="aten::mul", before=10e-6, device=2e-6, host=40e-6, pause=0.0, shapes=lambda _: ""):
    """Of 20 ops each, after a first op that builds for a minute."""
    calls = [OpCall(op, "", 0, 1, 0, 60, [KernelRun(None, 0, device)], 5)]
    for index in range(20 * count):
        gap = before + pause * (index % 20 == 0)
        calls.append(OpCall(op, shapes(index), 0, 1, 0, host, [KernelRun(None, 0, device)], gap))
    return calls


def test_a_loop_of_small_ops_is_told_to_compile():
    assert "torch.compile(model)" in advice.advice(steps(), [], ARGUMENTS)


@pytest.mark.parametrize(
    "otherwise",
    [
        {"device": 8e-6},
        {"device": 30e-6, "host": 200e-6},  # only the profiler slows the host
        {"pause": 0.02},  # it waits for data
        {"host": 2e-3},  # or for the CPU fallback
        {"count": 20},
        {"shapes": str},
        {"op": "ocl::fused"},
        {"op": "Graph.replay"},
    ],
)
def test_no_advice_without_a_clear_case(otherwise):
    assert advice.advice(steps(**otherwise), [], ARGUMENTS) is None


@pytest.fixture
def script(lab, monkeypatch, tmp_path):
    """Each of its kernels takes 30 ms."""
    monkeypatch.setattr(profiles, "KernelRun", lambda program, start, _: KernelRun(program, start, 0.03))
    lab.solvers[:] = [lab.solver("slow", (0, 30.0, 10.0)), lab.solver("fast", (1000, 10.0, 30.0))]
    (path := tmp_path / "my train.py").write_text(CONVOLVES)
    return str(path)


def advised(capsys, *words):
    assert main(["run", "--profile", "--json", *words]) == 0
    return json.loads(capsys.readouterr().out.splitlines()[-1])["advice"]


@pytest.mark.parametrize("flags", [[], ["--as-cuda"]])
def test_a_poor_solver_gets_the_command_that_cures_it(lab, script, capsys, flags):
    assert main(["run", "--profile", *flags, script, "--name", "a b"]) == 0
    *_, saving, _, times, _, command = capsys.readouterr().out.splitlines()
    assert "save 67%" in saving and times.strip() == "slow takes 30 ms, and fast 10 ms"
    assert conv.stored(lab.problem) is None
    program, *words = (word.strip('"') for word in shlex.split(command, posix=os.name != "nt"))
    assert (program, words) == ("torch-ocl", ["tune", *flags, script, "--name", "a b"])
    assert main(words) == 0
    assert conv.stored(lab.problem)[0].solver == "fast" and advised(capsys, script) is None


def test_a_solver_that_is_nearly_the_best_gets_no_advice(lab, script, capsys):
    lab.solvers[1] = lab.solver("fast", (1000, 25.0, 30.0))
    assert advised(capsys, script) is None and lab.timed == ["slow", "fast"]


def test_a_script_that_spends_little_on_the_problem_waits_for_no_timing(lab, script, capsys):
    Path(script).write_text(CONVOLVES + "for _ in range(400):\n    x.clone()\n")
    assert advised(capsys, script) is None and lab.timed == []
