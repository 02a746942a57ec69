import pytest
import torch

from torch_ocl.video import registry


@pytest.fixture(autouse=True)
def one_thread():
    """The pictures are tiny, and OpenMP's idle threads would spin beside the decoders."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def scratch_registry(monkeypatch):
    """Registrations last for one test, and entry points are looked up afresh."""
    monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    monkeypatch.setattr(registry, "_broken", {})
    monkeypatch.setattr(registry, "_discovered", False)
