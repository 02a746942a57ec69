import os
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import run_python
from torch import nn

from torch_ocl import compat
from torch_ocl.compat.table import PATCHES, Patch
from torch_ocl.frontend import patching

_NOTEBOOK = """
import os, sys, threading, torch
from safetensors import safe_open as imported_before
torch.ones(1, requires_grad=True).backward()
variables = dict(os.environ)
import torch_ocl

x = torch.ones(1, device="ocl", requires_grad=True)
(x * x).backward()
thread = threading.Thread(target=lambda: (x * x).backward())
thread.start(), thread.join()
assert x.grad.item() == 4
assert imported_before(sys.argv[1], "pt", "ocl").get_tensor("weight").is_ocl
os.environ.pop("PYOPENCL_HOME"), variables.pop("PYOPENCL_HOME", None)  # importing PyOpenCL sets it
assert dict(os.environ) == variables
"""


@pytest.fixture
def checkpoint(tmp_path):
    save_file({"weight": torch.arange(6.0).view(3, 2)}, tmp_path / "model.safetensors", {"format": "pt"})
    return tmp_path / "model.safetensors"


def test_the_import_may_come_late_and_sets_no_variable(checkpoint):
    ran = run_python(_NOTEBOOK, str(checkpoint))
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("device", ["ocl", "ocl:0", torch.device("ocl"), "cpu"], ids=repr)
def test_safetensors_loads_onto_the_device(checkpoint, device):
    with safe_open(checkpoint, framework="pt", device=device) as file:
        assert isinstance(file, safe_open) and (file.keys(), file.metadata()) == (["weight"], {"format": "pt"})
        assert file.get_slice("weight").get_shape() == [3, 2]
        loaded = [
            file.get_tensor("weight")[1:],
            file.get_slice("weight")[1:],
            load_file(checkpoint, device)["weight"][1:],
        ]
    for tensor in loaded:
        assert tensor.device.type == torch.device(device).type and tensor.tolist() == [[2, 3], [4, 5]]


def test_data_parallel_leaves_a_model_on_the_device():
    parallel = nn.DataParallel(nn.PReLU().to("ocl"))
    result = parallel(torch.tensor([-4.0, 4.0]))
    assert parallel.module.weight.is_ocl and result.is_ocl and result.tolist() == [-1, 4]


def test_hub_kernels_are_skipped_for_the_device_alone():
    kernels = pytest.importorskip("kernels")
    model = nn.PReLU().to("ocl")
    assert kernels.kernelize(model, mode=kernels.Mode.INFERENCE) is model
    with pytest.raises(ValueError, match="Unsupported device"):
        kernels.kernelize(model, mode=kernels.Mode.INFERENCE, device="meta")
    assert "USE_HUB_KERNELS" not in os.environ


@pytest.mark.parametrize(
    "patch", [patch for patch in PATCHES if patch.target.startswith(("torch.", "torch:"))], ids=lambda p: p[0]
)
def test_this_torch_has_each_target(patch):
    assert patching.find(patch.target)


def test_a_patch_waits_for_its_library_and_skips_a_missing_target(tmp_path, monkeypatch):
    (tmp_path / "some_library.py").write_text("number = 1")
    monkeypatch.syspath_prepend(tmp_path)
    targets = ("some_library:gone", "some_library:Gone.number", "some_library:number")
    monkeypatch.setattr(compat, "PATCHES", [Patch(target, "", "", lambda old: old + 1) for target in targets])
    compat.install()
    assert "some_library" not in sys.modules
    assert __import__("some_library").number == 2
    del sys.modules["some_library"]


def test_a_patch_waits_for_a_library_whose_import_brought_us_in(tmp_path, monkeypatch):
    """As under PYTORCH_OCL_AS_CUDA, where the library's `import torch` does."""
    start = "from torch_ocl import compat\ncompat.install()\nnumber = 1\n"
    (tmp_path / "importing_us.py").write_text(start)
    (tmp_path / "failing_later.py").write_text(start + "1 / 0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(compat, "PATCHES", [Patch("importing_us:number", "", "", lambda old: old + 1)] * 2)
    assert __import__("importing_us").number == 3
    del sys.modules["importing_us"]
    monkeypatch.setattr(compat, "PATCHES", [Patch("failing_later:number", "", "", pytest.fail)])
    with pytest.raises(ZeroDivisionError):
        __import__("failing_later")
