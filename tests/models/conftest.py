import warnings

import pytest
import torch
from models import comparison

from torch_ocl.frontend.compiling import UnfusedWarning


@pytest.fixture(autouse=True, params=["eager", pytest.param("compiled", marks=pytest.mark.slow)])
def mode(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(comparison, "prepared", torch.compile)
    with warnings.catch_warnings(action="error", category=UnfusedWarning):
        yield
    if request.param == "compiled":
        torch.compiler.reset()
