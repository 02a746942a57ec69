import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from video.support import CLIPS

from torch_ocl import video
from torch_ocl.video import DeviceInterface, VideoDecoder, list_backends, register_device_interface
from torch_ocl.video.backends.cpu import CpuInterface
from torch_ocl.video.testing import InterfaceContract

PATH = CLIPS / "baseline.mp4"
PLUGIN = Path(__file__).parents[2] / "examples" / "video_plugin"

pytestmark = pytest.mark.usefixtures("scratch_registry")


class Minimal(DeviceInterface):
    def convert(self, surface, out):
        out.copy_(torch.from_numpy(surface.to_ndarray(format="rgb24")))


@pytest.fixture
def advertise(tmp_path, monkeypatch):
    """Puts a distribution with these entry points on the path."""

    def write(*lines):
        folder = tmp_path / "plugin-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text("\n".join(["[torch_ocl.video]", *lines]))
        monkeypatch.syspath_prepend(tmp_path)

    return write


def test_a_new_device_type_needs_only_convert():
    with pytest.raises(ValueError, match=r"no video back end for device 'meta', only for \['cpu', 'ocl'\]"):
        VideoDecoder(PATH, device="meta")
    register_device_interface("meta", "minimal", Minimal)
    with torch.device("meta"):
        decoder = VideoDecoder(PATH)
    assert (decoder.backend, decoder[:3].device.type, decoder[:3].shape) == ("minimal", "meta", (3, 3, 96, 128))


def test_neither_the_interface_nor_the_decoder_names_a_device():
    devices = re.compile("cpu|cuda|ocl|gpu|xpu|nvdec|vaapi", re.IGNORECASE)
    assert not [name for name in dir(DeviceInterface) if devices.search(name)]
    for module in (video.decoder, video.pipeline):
        assert not re.search(r"device\.type\s*(==|!=|in\b)|\.is_(cpu|ocl|cuda)", inspect.getsource(module))


def test_priority_and_availability_choose_the_back_end():
    def variant(name, priority, reason=None):
        attributes = {"priority": priority, "unavailable_reason": classmethod(lambda cls, device: reason)}
        register_device_interface("cpu", name, type(name, (CpuInterface,), attributes))

    variant("equal", 0)
    variant("absent", 9, "its card is missing")
    assert VideoDecoder(PATH).backend == "software"
    variant("better", 1)
    assert VideoDecoder(PATH).backend == "better"
    assert list_backends("cpu") == {"software": None, "equal": None, "absent": "its card is missing", "better": None}
    with pytest.raises(video.VideoError, match="baseline.mp4: back end 'absent' .* its card is missing"):
        VideoDecoder(PATH, backend="absent")


def test_bad_registrations_and_names():
    with pytest.raises(ValueError, match="already registered"):
        register_device_interface("cpu", "software", Minimal)
    with pytest.raises(TypeError, match="does not define convert"):
        register_device_interface("cpu", "abstract", DeviceInterface)
    with pytest.raises(ValueError, match=r"no video back end named 'nvdec' for 'cpu'; there are \['software'\]"):
        VideoDecoder(PATH, backend="nvdec")


def test_a_broken_plug_in_is_one_warning(advertise):
    advertise("cpu.broken = no_such_module:Interface", "nameless = os:getcwd", "cpu.software = os:getcwd")
    with pytest.warns(RuntimeWarning) as caught:
        assert [VideoDecoder(PATH).backend for _ in range(2)] == ["software"] * 2
    assert len(caught) == 3
    assert "No module named 'no_such_module'" in str(caught[-1].message)
    with pytest.raises(ValueError, match="'broken' failed to load"):
        VideoDecoder(PATH, backend="broken")


def test_a_plug_in_that_fails_to_start_is_a_warning_unless_it_was_named():
    class Failing(Minimal):
        priority = 1

        def __init__(self, device, options):
            raise OSError("its library is missing")

    register_device_interface("cpu", "failing", Failing)
    with pytest.warns(RuntimeWarning, match="'failing' failed to start.*library is missing"):
        assert VideoDecoder(PATH).backend == "software"
    with pytest.raises(OSError, match="library is missing"):
        VideoDecoder(PATH, backend="failing")


@pytest.mark.filterwarnings("error")
def test_plug_ins_load_only_when_needed(advertise):
    advertise("cpu.broken = no_such_module:Interface", "meta.broken = no_such_module:Interface")
    assert len(VideoDecoder(PATH, backend="software")) == 50


@pytest.fixture(scope="module")
def installed_plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(PLUGIN, folder / "source")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    subprocess.run([*pip, "--quiet", "--target", folder / "site", folder / "source"], check=True)
    return folder / "site"


class TestExamplePlugin(InterfaceContract):
    device = "cpu"
    backend = "torch_ops"

    @pytest.fixture(autouse=True)
    def _skip_where_unavailable(self, installed_plugin, monkeypatch, scratch_registry):
        monkeypatch.syspath_prepend(installed_plugin)

    def test_it_is_the_installed_copy(self, installed_plugin):
        assert "torch ops" in VideoDecoder(PATH, backend="torch_ops").route
        assert Path(inspect.getfile(self.interface_type())).parent == installed_plugin
