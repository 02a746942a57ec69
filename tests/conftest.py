import pytest
import torch

import torch_ocl  # noqa: F401
from torch_ocl.runtime.limits import limited


def pytest_report_header():
    return f"ocl:0 is {torch.ocl.get_device_name(0)}; torch {torch.__version__}"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "gpu"])
def kernel_kind(request):
    """Runs a test with each kind of kernel, whatever the device."""
    with limited(kind=request.param):
        yield request.param
