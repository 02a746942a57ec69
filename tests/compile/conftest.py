import warnings

import pytest
import torch

from torch_ocl.frontend import compiling


@pytest.fixture(autouse=True)
def fuses_or_fails():
    compiling._reported.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("error", compiling.UnfusedWarning)
        yield
    torch.compiler.reset()
