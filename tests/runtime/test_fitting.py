"""What the driver says of a built kernel leads to another plan, and never to the CPU."""

import math
from unittest import mock

import pytest
import torch
from runtime.driver_control import stand_in
from support import on_device_only

import torch_ocl
from torch_ocl import conv, targets
from torch_ocl.plan import Declined, Kernel
from torch_ocl.runtime import devices, launcher, programs, settings
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.native import core

TEMPLATE = "{% call kernel() %} out[0] = {{ tile }}; {% endcall %}"


@pytest.fixture(scope="module")
def gpu():
    """Its answers are believed, though some real drivers' are not."""
    believed = mock.patch.object(targets.of(devices.device().hardware), "reports_kernel_limits", True)
    with believed, stand_in(kind="gpu", work_group=256, registers=128) as device:
        yield device


@pytest.fixture
def driver(gpu, monkeypatch):
    """`driver(work_group, spills)` sets its answers. `spills` is a function of the program's spec."""
    make_kernel = programs.ProgramCache._make_kernel

    def answering(work_group=256, spills=lambda spec: 0):
        def make(self, spec, source):
            answers = {programs._WORK_GROUP_SIZE: work_group, self._target.spill_query: spills(spec)}
            monkeypatch.setattr(self, "_ask", lambda kernel, code: answers[code])
            return make_kernel(self, spec, source)

        monkeypatch.setattr(programs.ProgramCache, "_make_kernel", make)
        core.clear_routes()
        launcher._compiled.cache_clear()
        for known in (gpu.programs._kernels, gpu.programs._by_key, gpu.programs.specs):
            known.clear()

    return answering


@pytest.fixture
def tiled(tmp_path):
    """Runs a planner whose tile is the device's registers, unless `tile` says otherwise, and gives the tile."""
    (tmp_path / "tiled.cl").write_text(TEMPLATE)

    def run(tile=lambda p: p.device.registers, local=1):
        def planner(p):
            out = p.empty((1,), torch.int32)
            p.launch(Kernel(str(tmp_path / "tiled.cl"), tile=tile(p)), [1], [local], out=out)
            return out

        return launcher.run(planner).item()

    return run


def tile_of(spec):
    return dict(spec.kernel.constants).get("tile", 0)


def work_groups(function):
    with on_device_only(), torch_ocl.profile() as profile:
        result = function()
    return result, {math.prod(run.program.local) for call in profile.calls for run in call.kernels}


def test_the_real_driver_answers(gpu, tiled):
    assert tiled() in (64, 128)
    built = next(iter(gpu.programs._kernels.values()))
    assert built.work_group == built.kernel.get_work_group_info(0x11B0, gpu.handle)
    assert (
        built.spilled_bytes == built.kernel.get_work_group_info(0x11B4, gpu.handle) or not gpu.programs.reports_spills
    )
    assert gpu.programs._ask(built.kernel, 0x7FFF) is None


@pytest.mark.parametrize(("allowed", "used"), [(256, 256), (192, 128), (64, 64)])
def test_an_op_takes_the_work_group_that_its_kernel_is_allowed(driver, allowed, used):
    driver(work_group=allowed)
    x, out = torch.arange(1000.0), torch.empty(0, device="ocl")
    result, groups = work_groups(lambda: torch.neg(x.to("ocl"), out=out))
    assert torch.equal(result.cpu(), -x) and groups == {used}


def test_a_product_is_planned_again(driver):
    driver(work_group=64)
    a, b = torch.randn(70, 40), torch.randn(40, 90)
    result, groups = work_groups(lambda: a.to("ocl") @ b.to("ocl"))
    torch.testing.assert_close(result.cpu(), a @ b, rtol=1e-4, atol=1e-4)
    assert max(groups) == 64


@pytest.mark.parametrize("finds", [False, True], ids=["immediate", "find"])
def test_a_convolution_is_planned_again(driver, finds, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTORCH_OCL_DB_DIR", str(tmp_path))
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", "direct,depthwise")
    driver(work_group=32)
    x, weight = torch.randn(1, 4, 9, 9), torch.randn(4, 1, 3, 3)
    with settings.scoped(benchmark=finds):
        result, groups = work_groups(lambda: torch.conv2d(x.to("ocl"), weight.to("ocl"), groups=4))
    torch.testing.assert_close(result.cpu(), torch.conv2d(x, weight, groups=4))
    assert max(groups) == 32


def test_a_solution_is_planned_again(driver):
    driver(work_group=32)
    x, weight = torch.randn(1, 4, 9, 9), torch.randn(4, 1, 3, 3)
    (solution,) = conv.solutions(conv.Problem(x.shape, weight.shape, groups=4), solver="direct")
    result = solution.run(x.to("ocl"), weight.to("ocl"))
    torch.testing.assert_close(result.cpu(), torch.conv2d(x, weight, groups=4))


def test_a_planner_that_ignores_the_limit_is_refused(driver, tiled):
    driver(work_group=64)
    with pytest.raises(programs.BuildError, match="allows 64 work-items, not 128"):
        tiled(local=128)


@pytest.mark.parametrize(
    ("spills", "kept"),
    [({}, 128), ({128: 96}, 64), ({128: 96, 64: 32}, 64), ({128: 96, 64: 96}, 128)],
    ids=["none", "cured", "lessened", "no better"],
)
def test_the_plan_that_spills_least_runs(driver, tiled, spills, kept):
    driver(spills=lambda spec: spills.get(tile_of(spec), 0))
    assert tiled() == kept


@pytest.mark.parametrize("error", [Declined, IndexError])
def test_a_kernel_that_must_spill_runs_and_is_built_once(gpu, driver, tiled, error):
    def only_large(p):
        if p.device.registers < 128:
            raise error("too few registers")
        return 128

    driver(spills=lambda spec: 96)
    assert tiled(only_large) == tiled(lambda p: 128) == 128
    with limited(registers=64):
        assert tiled(lambda p: 128) == 128
    assert len(gpu.programs._by_key) == 1


def test_a_solver_that_was_timed_is_kept_though_it_spills(gpu, driver, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTORCH_OCL_DB_DIR", str(tmp_path))
    monkeypatch.setenv("PYTORCH_OCL_FIND_ONLY_SOLVER", "direct,depthwise")
    x, weight = torch.randn(1, 4, 9, 9).to("ocl"), torch.randn(4, 1, 3, 3).to("ocl")
    for benchmark, registers in ((False, {128, 64}), (True, {128})):
        driver(spills=lambda spec: 96)
        with on_device_only(), settings.scoped(benchmark=benchmark):
            torch.conv2d(x, weight, groups=4)
        planned = (spec for spec in gpu.programs._kernels if spec.kernel.template.startswith("conv/"))
        assert {spec.device.registers for spec in planned} == registers
