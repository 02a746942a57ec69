"""Stand-in solvers that really compute, with scripted times and workspaces, so that no test depends on a clock."""

import math
from types import SimpleNamespace

import pytest
import torch

from torch_ocl import conv
from torch_ocl.conv.solvers import SOLVERS
from torch_ocl.conv.solvers.direct import Direct
from torch_ocl.kernels.copy import fill
from torch_ocl.runtime.native import core
from torch_ocl.tuning import search, system_db, task, timer


class Scripted(Direct):
    """`variants` gives each config's workspace, which tells it apart, its time and its estimate."""

    def __init__(self, name, *variants, fault=None):
        self.name, self.variants, self.fault = name, variants, fault

    def configs(self, p, problem):
        return [{"variant": index} for index in range(len(self.variants))]

    def estimate(self, p, problem, config):
        return self.variants[config["variant"]][2] / 1e3

    def plan(self, p, problem, config, operands):
        if self.fault == "throws":
            raise RuntimeError("scripted failure")
        fill(p, p.empty([self.variants[config["variant"]][0] // 4], torch.float32), math.nan)
        super().plan(p, problem, config, operands)
        if self.fault == "wrong":  # in one element, which no sample hits
            fill(p, operands.output.view([operands.output.numel]).narrow(0, 1, 2), 100.0)
        if self.fault == "unwritten":
            p.launches[-1].arguments["count"] -= 1


@pytest.fixture
def lab(monkeypatch, tmp_path):
    """Three solvers whose estimates rank them the wrong way round, and empty dbs. `timed` lists what was timed."""
    originals = SOLVERS[:]
    SOLVERS[:] = [
        Scripted("slow", (0, 3.0, 1.0)),
        Scripted("middle", (1000, 2.0, 2.0)),
        Scripted("fast", (4000, 1.0, 3.0)),
    ]
    timed, compiled, compile_plan = [], [], search.compile_plan

    def recording(plan, device, name):
        compiled.append((name, plan.workspace))
        return compile_plan(plan, device, name)

    def scripted_time(*_):
        name, workspace = compiled[-1]
        timed.append(name)
        (solver,) = (solver for solver in SOLVERS if solver.name == name)
        return next(time_ms for size, time_ms, _ in solver.variants if size == workspace)

    monkeypatch.setattr(search, "compile_plan", recording)
    monkeypatch.setattr(timer, "milliseconds", scripted_time)
    monkeypatch.setattr(task, "_warned", set())
    monkeypatch.setenv("PYTORCH_OCL_DB_DIR", str(tmp_path / "user"))
    monkeypatch.setenv(system_db.VARIABLE, str(tmp_path / "system"))
    core.clear_routes()
    problem = conv.Problem((2, 3, 6, 5), (4, 3, 3, 3), padding=1)
    yield SimpleNamespace(solvers=SOLVERS, solver=Scripted, timed=timed, problem=problem, folder=tmp_path)
    SOLVERS[:] = originals
    core.clear_routes()
