import subprocess
import sys

import pytest

from torch_ocl.runtime import devices
from torch_ocl.targets.profiles import profiles


def test_each_profile_has_its_drivers_target():
    found = {name: profile.capabilities.target for name, profile in profiles().items()}
    assert [name for name, target in found.items() if target == "amd"] == ["rx6700", "rx7900", "rx9070"]
    assert [name for name, target in found.items() if target == "intel"] == [
        "uhd620",
        "iris-xe",
        "arc-a770",
        "arc-b580",
    ]
    assert (found["rx580"], found["mali-g610"]) == ("mesa", "mesa")
    assert "apple-m1" in found


def test_a_profile_takes_the_place_of_the_device_and_limits_still_apply(monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_PLAN_FOR", "UHD620")
    monkeypatch.setenv("PYTORCH_OCL_LIMITS", "work_group=64")
    device = devices.Device(0, devices.device(0).handle)
    assert (device.capabilities.name, device.capabilities.work_group) == ("Intel UHD Graphics 620", 64)
    assert device.capabilities.memory <= device.hardware.memory


def test_an_unknown_profile_is_named_with_the_choices(monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_PLAN_FOR", "rx581")
    with pytest.raises(ValueError, match="PYTORCH_OCL_PLAN_FOR is 'rx581'; the choices are rx580, rx6700"):
        devices.Device(0, devices.device(0).handle)


def test_plans_for_a_profile_run_on_the_device_that_is_here(monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_PLAN_FOR", "apple-m1")
    script = """
import torch, torch_ocl
a = torch.randn(70, 70)
torch.testing.assert_close((a.to("ocl") @ a.to("ocl")).cpu(), a @ a, atol=1e-4, rtol=1e-4)
print(torch.ocl.get_device_properties(0).name)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "Apple M1"
