"""torchaudio, Demucs, PyTorch Geometric, GPyTorch and kornia. The jobs are in science/."""

import pytest
import torch
from apps.science import gaussian_processes, jobs
from support import run_python, tensors

from torch_ocl.runtime.limits import limited

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:Converting sparse")

_ON_THE_CPU = """
if sys.argv[2] == "with":
    import torch_ocl
from apps.science import jobs
jobs.save_cpu_results(sys.argv[1])
assert ("torch_ocl" in sys.modules) == (sys.argv[2] == "with")
assert sys.argv[2] == "without" or not jobs.torch.ocl.is_initialized()
"""


@pytest.mark.parametrize(
    "job", [*jobs.QUICK, *(pytest.param(job, marks=pytest.mark.slow) for job in jobs.SLOW)], ids=jobs.name
)
def test_a_job_matches_the_cpu(job):
    expected, actual = tensors(jobs.run(job, "cpu")), tensors(jobs.run(job, "ocl"))
    assert expected
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.is_ocl and theirs.numel()
        # A sum's error follows its terms, so it is judged against the largest value.
        is_rounded = theirs.is_floating_point() or theirs.is_complex()
        tolerance = 5e-5 * max(theirs.abs().max().item(), 0.01) if is_rounded else 0
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=tolerance)


def test_our_import_changes_nothing_on_the_cpu(tmp_path):
    for which in ("with", "without"):
        ran = run_python(_ON_THE_CPU, str(tmp_path / which), which, timeout=600)
        assert ran.returncode == 0, ran.stderr
    torch.testing.assert_close(torch.load(tmp_path / "with"), torch.load(tmp_path / "without"), rtol=0, atol=0)


@pytest.mark.slow
def test_a_variational_process_needs_no_float64_with_gpytorchs_setting():
    with limited(fp64=False), gaussian_processes.settings.linalg_dtypes(torch.float32):
        test_a_job_matches_the_cpu(gaussian_processes.approximate)
