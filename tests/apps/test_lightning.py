import os
import pickle
import subprocess
import sys
from pathlib import Path

import lightning
import lightning_fabric
import pytest
import pytorch_lightning
import torch
from apps.tiny_models import QUIET, regression, rows
from support import relative_error

from torch_ocl.compat import default_device

PRECISIONS = pytest.mark.parametrize(
    ("precision", "dtype", "tolerance"),
    [("32-true", torch.float32, 1e-5), ("bf16-mixed", torch.bfloat16, 2**-7), ("16-mixed", torch.float16, 2**-10)],
)


def fit(package=lightning, **options):
    model, trainer = regression(package), package.Trainer(**{"max_epochs": 1, "devices": 1} | QUIET | options)
    trainer.fit(model, rows())
    return model, trainer


@pytest.fixture(scope="module")
def cpus_weight():
    return fit(accelerator="cpu")[0].layer.weight


@PRECISIONS
@pytest.mark.parametrize("package", [lightning, pytorch_lightning], ids=lambda package: package.__name__)
def test_the_trainer_computes_in_the_precision_named(package, precision, dtype, tolerance, cpus_weight, on_a_cpu):
    model, trainer = fit(package, accelerator="ocl", precision=precision)
    assert model.seen == {("ocl", dtype)} and relative_error(model.layer.weight, cpus_weight) < tolerance
    assert precision != "16-mixed" or trainer.precision_plugin.state_dict()["_growth_tracker"] == 4


@PRECISIONS
def test_an_accelerator_of_ones_own_does_too(precision, dtype, tolerance, cpus_weight):
    class OclAccelerator(lightning.pytorch.accelerators.CPUAccelerator):
        def setup_device(self, device):
            torch.ocl.set_device(device)

    strategy = lightning.pytorch.strategies.SingleDeviceStrategy("ocl:0")
    model, _ = fit(accelerator=OclAccelerator(), strategy=strategy, precision=precision)
    assert model.seen == {("ocl", dtype)} and relative_error(model.layer.weight, cpus_weight) < tolerance


@PRECISIONS
@pytest.mark.parametrize("package", [lightning, lightning_fabric], ids=lambda package: package.__name__)
def test_fabric(package, precision, dtype, tolerance, cpus_weight, on_a_gpu):
    fabric, layer, seen = package.Fabric(devices=1, precision=precision), regression(lightning).layer, set()
    layer.register_forward_hook(lambda _, __, y: seen.add((y.device.type, y.dtype)))
    model, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters(), lr=4))
    for x in fabric.setup_dataloaders(rows()):
        fabric.backward(torch.nn.functional.mse_loss(model(x), x))
        optimizer.step(), optimizer.zero_grad()
    assert seen == {("ocl", dtype)} and relative_error(layer.weight, cpus_weight) < tolerance


@pytest.mark.parametrize(
    ("machine", "accelerator", "single_device", "expected"),
    [
        ("on_a_gpu", "auto", None, "ocl"),
        ("on_a_gpu", "gpu", None, "ocl"),
        ("on_a_gpu", "cpu", None, "cpu"),
        ("on_a_gpu", "auto", "cpu", "cpu"),
        ("on_a_cpu", "auto", None, "cpu"),
        ("on_a_cpu", "auto", "ocl:0", "ocl"),
    ],
)
def test_the_device_is_the_one_asked_for(machine, accelerator, single_device, expected, request, monkeypatch):
    request.getfixturevalue(machine)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    strategy = lightning.pytorch.strategies.SingleDeviceStrategy(single_device) if single_device else "auto"
    assert fit(accelerator=accelerator, strategy=strategy)[0].seen == {(expected, torch.float32)}


def test_a_checkpoint_resumes(tmp_path):
    options = {"accelerator": "ocl", "precision": "16-mixed"}
    fit(**options)[1].save_checkpoint(tmp_path / "first.ckpt")
    resumed, (whole, _) = regression(lightning), fit(max_epochs=2, **options)
    lightning.Trainer(max_epochs=2, devices=1, **QUIET, **options).fit(
        resumed, rows(), ckpt_path=tmp_path / "first.ckpt"
    )
    assert torch.equal(resumed.layer.weight, whole.layer.weight)


def test_devices_are_parsed_as_for_cuda():
    accelerator = pickle.loads(pickle.dumps(lightning.Trainer(accelerator="ocl", devices=1, **QUIET).accelerator))
    assert isinstance(accelerator, lightning.pytorch.accelerators.Accelerator)
    assert [accelerator.parse_devices(devices) for devices in (1, "1", [0], "0,")] == [[0]] * 4
    assert len(accelerator.parse_devices("-1")) == accelerator.auto_device_count()
    for devices in (99, [99], [0, 0], [-1], -2, ["0"]):
        with pytest.raises(ValueError, match="must name different ocl devices"):
            accelerator.parse_devices(devices)


def test_isolate_rng_covers_our_generator():
    x = torch.ones(8, 64).to("ocl")
    with lightning.pytorch.utilities.seed.isolate_rng():
        inside = torch.dropout(x, 0.5, True).cpu()
    assert torch.equal(torch.dropout(x, 0.5, True).cpu(), inside)


def test_two_ranks_match_one_on_the_cpu(tmp_path):
    """transformers' Trainer runs in the same two processes, which take long to start."""
    two_devices = {"POCL_DEVICES": "pthread pthread", "PYTORCH_OCL_VISIBLE_DEVICES": "0,1"}
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    variables |= two_devices if torch.ocl.device_count() < 2 else {}
    command = [sys.executable, Path(__file__).with_name("training_on_two_ranks.py")]
    ran = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stderr
    peers = [0, 1] if torch.ocl.device_count() < 2 else default_device.peers()
    for rank in (0, 1):
        assert f"Lightning passed on ocl:{rank}" in ran.stdout
        assert f"Trainer passed on ocl:{peers[rank % len(peers)]}" in ran.stdout
