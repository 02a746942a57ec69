import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from torch_ocl.cli import bench, main, self_test
from torch_ocl.cli.self_test import worker
from torch_ocl.cli.self_test.families import FAMILIES
from torch_ocl.gemm import problem as gemm_problem
from torch_ocl.runtime import devices, drivers, measurement, rates
from torch_ocl.targets import advice as driver_advice
from torch_ocl.targets.advice import AMD, INTEL, advice
from torch_ocl.tuning.problem_list import task_of

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the advice reads Linux's list of PCI devices")


def test_it_lists_the_devices(capsys):
    assert main(["devices", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["devices"]
    assert [entry["name"] for entry in listed] == list(map(torch.ocl.get_device_name, range(torch.ocl.device_count())))
    assert main(["devices"]) == 0
    assert f"ocl:0   {listed[0]['name']}" in capsys.readouterr().out


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Has an AMD card and an Intel network adapter."""
    for slot, (kind, vendor) in enumerate([("0x030000", AMD), ("0x020000", INTEL)]):
        (tmp_path / str(slot)).mkdir()
        (tmp_path / str(slot) / "class").write_text(f"{kind}\n")
        (tmp_path / str(slot) / "vendor").write_text(f"{vendor:#x}\n")
    monkeypatch.setattr(driver_advice, "PCI_DEVICES", tmp_path)
    monkeypatch.delenv("RUSTICL_ENABLE", raising=False)


@linux_only
def test_with_no_driver_it_says_which_to_get(machine, monkeypatch, capsys):
    monkeypatch.setattr(devices, "_devices", [])
    monkeypatch.setattr(drivers, "survey", list)
    assert main(["devices", "--check"]) == 1
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("No OpenCL device", "An AMD GPU is present", "radeonsi", "PoCL"))
    assert "Intel" not in printed


@linux_only
def test_advice_fits_the_drivers_that_are_there(machine):
    assert "hides GPUs until RUSTICL_ENABLE" in advice(["rusticl"], [], has_device=True)[-1]
    assert advice(["rusticl"], [AMD], has_device=True) == []


def test_check_reports_on_a_real_worker(capsys):
    assert main(["devices", "--check", "bad-index"]) == 0
    printed = capsys.readouterr().out
    assert torch.__version__ in printed and "1 of 1 families passed on ocl:0" in printed


@pytest.mark.slow
def test_every_family_passes(capsys):
    status = main(["devices", "--check", "--json"])
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert [check for check in checks if check["result"] != "ok"] == []
    assert status == 0 and [check["family"] for check in checks] == list(FAMILIES)


def test_a_crash_or_a_hang_names_its_family_and_the_rest_still_run(monkeypatch, capsys):
    fake = f"""
import json, sys, time
for family in sys.argv[2:]:
    if family == "sort":
        sys.exit("the driver gave up")
    if family == "norm":
        time.sleep(600)
    print("driver chatter")
    print({self_test.MARK!r} + json.dumps(dict(family=family, result="ok", seconds=0)), flush=True)
"""
    monkeypatch.setattr(self_test, "WORKER", [sys.executable, "-Sc", fake])
    monkeypatch.setattr(self_test, "TIMEOUT_SECONDS", 4)
    assert main(["devices", "--json", "--check", "copy", "sort", "norm", "matmul"]) == 1
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert [check["result"] for check in checks] == ["ok", "crashed", "hung", "ok"]
    assert "the driver gave up" in checks[1]["detail"]


@pytest.mark.parametrize(
    "on_device, result",
    [
        (lambda x: x, "ok"),
        (lambda x: x * 1.001, "wrong"),
        (lambda x: x * torch.nan, "wrong"),
        (lambda x: torch.linalg.eigvals(x[:3, :3]), "error"),
    ],
)
def test_a_check_can_fail(monkeypatch, on_device, result):
    family = replace(FAMILIES["copy"], function=lambda x: [x, on_device(x) if x.is_ocl else x])
    monkeypatch.setitem(FAMILIES, "copy", family)
    assert worker.check("copy", torch.device("ocl")).result == result


@pytest.fixture
def one_small_case(monkeypatch, tmp_path):
    monkeypatch.setattr(bench, "CASES", [bench.CASES[0]._replace(sizes=bench.CASES[0].sizes[:1])])
    monkeypatch.setattr(measurement, "SECONDS", 0.01)
    monkeypatch.setattr(rates, "FOLDER", str(tmp_path / "rates"))


def test_bench_times_each_solver_and_tells_nothing_private(one_small_case, monkeypatch, capsys):
    monkeypatch.setenv("POCL_CACHE_DIR", "secret")
    monkeypatch.setenv("OCL_ICD_NOTE", "/home/secret/driver.icd")
    monkeypatch.setenv("RUSTICL_ENABLE", "radeonsi")
    assert main(["devices", "--bench", "--json"]) == 0
    as_json = capsys.readouterr().out
    report = json.loads(as_json)["bench"]
    assert min(report["measured"].values()) > 1e7
    assert {row["solver"] for row in report["timings"]} == set(task_of(report["timings"][0]["problem"]).solvers)
    assert all(row["gflops"] == pytest.approx(2 * 256**3 / row["time_ms"] / 1e6) for row in report["timings"])
    assert main(["devices", "--bench"]) == 0
    readable = capsys.readouterr().out
    assert all(part in readable for part in ("GB/s", "256x256x256", report["timings"][0]["solver"], "radeonsi"))
    assert [private for private in ("secret", str(Path.home())) if private in as_json + readable] == []


def test_bench_reports_a_wrong_solver(one_small_case, monkeypatch, capsys):
    monkeypatch.setattr(gemm_problem.Problem, "exact", lambda *_: 1e9)
    assert main(["devices", "--bench", "--json"]) == 1
    rows = json.loads(capsys.readouterr().out)["bench"]["timings"]
    assert {(row["result"], row["time_ms"]) for row in rows} == {("failed", None)}


def test_every_size_that_bench_may_time_is_a_problem():
    for size in (size for case in bench.CASES for size in case.sizes):
        assert task_of(size.problem).key.problem == size.problem
