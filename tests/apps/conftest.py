"""Every application runs with its telemetry off, and may not fall back to the CPU."""

import os
import sys
from pathlib import Path

import pytest
import torch

from torch_ocl import fallback
from torch_ocl.compat import default_device

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")


def pytest_configure(config):
    """Where Python keeps no bytecode, each child would spend most of its time compiling the libraries."""
    if sys.dont_write_bytecode and hasattr(config, "cache"):
        sys.pycache_prefix = os.environ.setdefault("PYTHONPYCACHEPREFIX", str(config.cache.mkdir("bytecode")))
        sys.dont_write_bytecode = False
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(autouse=True, scope="module")
def no_fallback():
    """Covers a module's fixtures and child processes too. The report sees the threads that `forbid` does not."""
    with pytest.MonkeyPatch.context() as patch, fallback.forbid(), fallback.report() as report:
        patch.setenv("PYTORCH_ENABLE_OCL_FALLBACK", "0")
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("children")), prepend=os.pathsep)
        yield
    assert not report.rows, report


@pytest.fixture
def on_a_gpu(monkeypatch):
    """Libraries take ocl:0 for a GPU. Its kernels stay the same, so none is built anew."""
    monkeypatch.setattr(default_device, "is_gpu", lambda: True)


@pytest.fixture
def on_a_cpu(monkeypatch):
    monkeypatch.setattr(default_device, "is_gpu", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture
def exact_4_bits(monkeypatch):
    """On a CPU with AVX512-BF16, bitsandbytes would repack the reference's weights for a kernel in bfloat16."""
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: False)
