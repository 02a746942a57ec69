import pytest
from support import on_device_only


@pytest.fixture
def no_fallback():
    with on_device_only():
        yield
