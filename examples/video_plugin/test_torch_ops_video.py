"""After `pip install .` in this folder, `pytest` runs torch-ocl's contract tests on the plug-in."""

from torch_ocl.video.testing import InterfaceContract


class TestTorchOps(InterfaceContract):
    device = "cpu"
    backend = "torch_ops"
