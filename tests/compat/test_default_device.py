import pytest
import torch
from support import needs_a_cpu

from torch_ocl.compat import default_device
from torch_ocl.frontend.as_cuda import as_cuda
from torch_ocl.runtime.limits import limited


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_gpu_is_preferred_and_so_is_any_device_that_runs_as_cuda(kind):
    if kind == "cpu":
        needs_a_cpu()
    with limited(kind=kind):
        assert default_device.is_gpu() == default_device.is_preferred() == (kind == "gpu")
        with as_cuda():
            assert default_device.is_preferred()


@pytest.mark.parametrize(("rank", "index"), [("0", 0), ("1", 2), ("2", 0)])
def test_the_ranks_take_turns_at_the_devices(rank, index, monkeypatch):
    monkeypatch.setattr(default_device, "peers", lambda: [0, 2])
    monkeypatch.setenv("LOCAL_RANK", rank)
    assert default_device.of_this_process() == torch.device("ocl", index)
