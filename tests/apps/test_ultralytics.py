import importlib
import itertools
import shutil
import socket
from types import SimpleNamespace

import pytest
import torch
from apps import tiny_yolo
from apps.tiny_yolo import SIZE
from PIL import Image

from torch_ocl.frontend.as_cuda import as_cuda


@pytest.fixture(autouse=True, scope="module")
def ultralytics(tmp_path_factory):
    """Fails on any use of the network, and undoes what Ultralytics changes in the process."""
    threads = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"it looked up {host}"))
        patch.setattr(torch, "save", torch.save)
        patch.setattr(Image, "open", Image.open)
        library = pytest.importorskip("ultralytics")
        for name in ("ops", "torch_utils"):  # it loads its modules lazily, and any test may be the first
            importlib.import_module(f"ultralytics.utils.{name}")
        patch.setattr(library.utils, "WEIGHTS_DIR", tmp_path_factory.mktemp("weights"))
        yield library
    library.utils.torch_utils.unset_deterministic()
    torch.set_num_threads(threads)
    torch.set_printoptions(profile="default")


@pytest.fixture(scope="module")
def folder(ultralytics, tmp_path_factory):
    tiny_yolo.prepare(folder := tmp_path_factory.mktemp("yolo"))
    return folder


@pytest.fixture(scope="module")
def on_the_cpu(folder):
    return tiny_yolo.trained(folder, "cpu", device="cpu", amp=False)


@pytest.fixture(scope="module")
def weights(folder):
    """Trained until it finds boxes."""
    options = {"epochs": 60, "lr0": 0.02, "optimizer": "Adam", "val": False, "save": False}
    return tiny_yolo.trained(folder, "long", device="cpu", **options).trainer.last


def boxes(model, folder, **options):
    return model.predict(folder / "images/0.png", imgsz=SIZE, conf=0.01, max_det=5, **options)[0].boxes.data


def losses(model):
    return {name: values for name, values in model.trainer.read_results_csv().items() if "loss" in name}


def assert_same_losses(model, expected, relative):
    assert len(losses(model)) == 6
    for name, values in losses(model).items():
        assert values == pytest.approx(losses(expected)[name], rel=relative), name


@pytest.mark.parametrize("how", ["ocl", "ocl:0", torch.device("ocl"), "to", "default", "as cuda"], ids=repr)
def test_predict(ultralytics, weights, folder, how, request):
    expected = boxes(ultralytics.YOLO(weights), folder, device="cpu")
    model = ultralytics.YOLO(weights)
    if how == "to":
        found = boxes(model.to("ocl"), folder)
    elif how == "default":
        request.getfixturevalue("on_a_gpu")
        found = boxes(model, folder)
    elif how == "as cuda":
        with as_cuda():
            found = boxes(model, folder, device=0)
    else:
        found = boxes(model, folder, device=how)
    assert found.is_ocl and len(expected) > 1
    torch.testing.assert_close(found.cpu(), expected, atol=1e-3, rtol=1e-4)


def test_a_cpu_is_not_the_default(ultralytics, weights, folder, on_a_cpu):
    assert not boxes(ultralytics.YOLO(weights), folder).is_ocl


def test_validate(ultralytics, weights, folder):
    options = {"data": folder / "data.yaml", "imgsz": SIZE, "plots": False, "project": folder, "workers": 0}
    ours, theirs = (ultralytics.YOLO(weights).val(device=device, **options) for device in ("ocl", "cpu"))
    assert theirs.box.map50 > 0.2
    assert ours.results_dict == pytest.approx(theirs.results_dict, abs=1e-3)


def test_training_follows_the_cpus(folder, on_the_cpu):
    model = tiny_yolo.trained(folder, "ocl", device="ocl", amp=False)
    assert next(model.trainer.model.parameters()).is_ocl
    assert_same_losses(model, on_the_cpu, 1e-3)


def test_training_by_default_takes_the_gpu_in_float16_and_scales_gradients(ultralytics, folder, on_the_cpu, on_a_gpu):
    shutil.copy(on_the_cpu.trainer.last, ultralytics.utils.WEIGHTS_DIR / "yolo26n.pt")  # or its AMP check downloads it
    model, dtypes = tiny_yolo.untrained(folder), set()

    def watch(trainer):
        assert trainer.scaler.is_enabled()
        trainer.scaler = type(trainer.scaler)("ocl", init_scale=8.0)  # the first steps would overflow, and be skipped
        trainer.model.model[0].conv.register_forward_hook(lambda _, __, y: dtypes.add((y.device.type, y.dtype)))

    model.add_callback("on_train_start", watch)
    model.train(data=folder / "data.yaml", project=folder, name="amp", **tiny_yolo.TRAINING)
    assert dtypes == {("ocl", torch.float16)}
    assert_same_losses(model, on_the_cpu, 5e-2)


def test_its_autocast_takes_bfloat16_and_switches_ours_off(ultralytics):
    autocast = ultralytics.utils.torch_utils.autocast
    with autocast(torch.bfloat16, "ocl"):
        assert torch.is_autocast_enabled("ocl") and torch.get_autocast_dtype("ocl") == torch.bfloat16
        with autocast(False):
            assert not torch.is_autocast_enabled("ocl")


def test_its_timer_waits_for_the_device(ultralytics, monkeypatch):
    waits = []
    monkeypatch.setattr(torch.ocl, "synchronize", waits.append)
    with ultralytics.utils.ops.Profile(device=torch.device("ocl:0")):
        pass
    assert waits == [torch.device("ocl:0")] * 2


def test_a_slow_first_call_drops_no_image(ultralytics, monkeypatch):
    from ultralytics.utils import nms

    monkeypatch.setattr(nms, "time", SimpleNamespace(time=itertools.count(step=60).__next__))
    prediction = torch.tensor([8, 8, 4, 4, 0.9, 0.1])[:, None].repeat(3, 1, 2)
    assert [len(found) for found in nms.non_max_suppression(prediction.to("ocl"))] == [1, 1, 1]
    assert [len(found) for found in nms.non_max_suppression(prediction)] == [1, 0, 0]


def test_an_exported_model_is_not_given_the_device(ultralytics, monkeypatch):
    from ultralytics.nn.autobackend import AutoBackend

    def backend(model, device, **_):
        raise LookupError(device.type)

    monkeypatch.setitem(AutoBackend._BACKEND_MAP, "engine", backend)
    with pytest.raises(LookupError, match="cpu|cuda"):
        AutoBackend(model="model.engine", device=torch.device("ocl:0"))


@pytest.mark.parametrize("device", ["ocl:0,1", ["ocl:0", "ocl:1"], "ocl:-1", "ocl0"], ids=str)
def test_a_bad_device_is_named(ultralytics, device):
    with pytest.raises(ValueError, match="Use 'ocl' or 'ocl:0'"):
        ultralytics.utils.torch_utils.select_device(device)
