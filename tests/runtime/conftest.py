import tempfile

import pytest

from torch_ocl.runtime import cache


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    """An empty cache. Its spare is under `tmp_path / "tmp"`."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"
