"""Many GPUs have no fp64. A float32 program must not notice, and a float64 one must be told."""

import pytest
import torch
from portability import families
from support import assert_matches_cpu

from torch_ocl import fallback
from torch_ocl.runtime import programs
from torch_ocl.runtime.limits import limited

pytestmark = pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")


@pytest.fixture(autouse=True)
def compiler_without_fp64(monkeypatch):
    """Masking changes only what we ask of the compiler, so this makes it refuse the type too."""
    render = programs.render
    refusal = "".join(f"#define double{width} no_fp64\n" for width in ("", 2, 4, 8, 16))
    monkeypatch.setattr(programs, "render", lambda spec: refusal * (not spec.device.fp64) + render(spec))
    with limited(fp64=False, kind="gpu"):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("family", families.FAMILIES)
def test_no_family_falls_back(family):
    families.check(family)


def test_python_floats_need_no_fp64():
    def step(x):
        scaled = (x * 0.1 + torch.tensor(0.3, dtype=torch.float64)).mean()
        return scaled.item() > 0, torch.arange(0, 1, 0.25, device=x.device), torch.tensor([0.5]).double().to(x)

    assert_matches_cpu(step, torch.randn(9))


def test_the_reciprocal_that_the_grad_scaler_takes_is_exact():
    edges = torch.tensor([top << 50 for top in (0, 1, 2, 4, 0x7FD << 2, 0x7FE << 2, 0x7FF << 2)])
    bits = torch.cat([torch.randint(2**63 - 1, (20000,)), edges, edges + 1, edges - 1, torch.randint(1 << 52, (500,))])
    values = torch.cat([bits.view(torch.float64), -bits.view(torch.float64)])
    assert_matches_cpu(torch.reciprocal, values, rtol=0, atol=0)


@pytest.mark.parametrize("function", [torch.exp, torch.sum, lambda x: x @ x, lambda x: x.softmax(0)])
def test_float64_falls_back_explicitly(function):
    x = torch.randn(3, 3, dtype=torch.float64)
    with fallback.report() as report:
        actual = function(x.to("ocl"))
    assert actual.is_ocl and actual.cpu().equal(function(x))
    assert report.rows and all(row.kind == "explicit" and "fp64" in row.reason for row in report.rows)
