import signal

import pytest
import torch

import torch_ocl  # noqa: F401
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.native import core
from torch_ocl.tuning import doubts


def pytest_configure():
    # A shell's background job starts with Ctrl-C ignored, and passes that on to its children.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_report_header():
    return f"ocl:0 is {torch.ocl.get_device_name(0)}; torch {torch.__version__}"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def our_pinned_memory():
    """Beside an NVIDIA card, PyTorch's own test helpers start CUDA, which would then pin every later test's memory."""
    if torch.cuda.is_initialized():
        core.let_cuda_pin_memory(False)


@pytest.fixture(autouse=True, scope="session")
def private_find_db(tmp_path_factory):
    """Keeps tests, and the processes that they start, away from the user's find-db."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTORCH_OCL_DB_DIR", str(tmp_path_factory.mktemp("find-db")))
        yield


@pytest.fixture(autouse=True, scope="session")
def no_unasked_timing():
    """It would depend on how long the tests have been running."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(doubts, "SHARE_OF_RUN", 0)
        yield


@pytest.fixture(params=["cpu", "gpu"])
def kernel_kind(request):
    """Runs a test with each kind of kernel, whatever the device."""
    with limited(kind=request.param):
        yield request.param
