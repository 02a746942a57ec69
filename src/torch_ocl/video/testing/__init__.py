"""Tests that every `DeviceInterface` should pass, for pytest. Subclass the contract in a test file:

class TestMine(InterfaceContract):
    device = "cpu"
    backend = "mine"
"""

import pytest

pytest.register_assert_rewrite("torch_ocl.video.testing.contract")

from torch_ocl.video.testing.contract import InterfaceContract  # noqa: E402

__all__ = ["InterfaceContract"]
