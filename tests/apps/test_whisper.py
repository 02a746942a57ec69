import json
import os
import warnings
import wave

import pytest
import torch
from apps import tiny_whisper
from apps.tiny_whisper import transcribe, words

import torch_ocl
from torch_ocl.cli import main
from torch_ocl.frontend.as_cuda import as_cuda
from torch_ocl.runtime.limits import limited

whisper = pytest.importorskip("whisper")


@pytest.fixture(autouse=True, scope="module")
def without_numba():
    """Compiling takes longer than these few words do in Python."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("dtw_cpu", "backtrace"):
            patch.setattr(whisper.timing, name, getattr(whisper.timing, name).py_func)
        yield


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny_whisper.write_checkpoint(tmp_path_factory.mktemp("whisper") / "tiny.pt")


@pytest.fixture(scope="module")
def expected(checkpoint):
    result = transcribe(whisper.load_model(checkpoint, "cpu"), fp16=False)
    assert len({start for _, start, _ in words(result)}) > 2
    return result


@pytest.mark.parametrize("fp16", [False, True])
def test_words_and_their_times_are_the_cpus(checkpoint, expected, fp16):
    model = whisper.load_model(checkpoint, "ocl")
    dtypes = set()
    model.encoder.register_forward_hook(lambda _, __, output: dtypes.add((output.device.type, output.dtype)))
    result = transcribe(model, fp16=fp16)
    assert dtypes == {("ocl", torch.float16 if fp16 else torch.float32)}
    assert (result["language"], words(result)) == (expected["language"], words(expected))
    for ours, theirs in zip(result["segments"], expected["segments"], strict=True):
        assert ours["avg_logprob"] == pytest.approx(theirs["avg_logprob"], abs=2e-2 if fp16 else 1e-4)


def test_timing_needs_no_float64():
    x = torch.randn(3, 9)
    with limited(fp64=0):
        path = whisper.timing.dtw(x.to("ocl"))
    assert path.tolist() == whisper.timing.dtw(x).tolist()


def test_a_cuda_script_is_not_sent_to_triton(checkpoint, expected, on_a_cpu):
    with as_cuda(), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*Triton")
        model = whisper.load_model(checkpoint)
        assert model.device.type == "ocl" and words(transcribe(model)) == words(expected)


def test_a_gpu_is_the_default(checkpoint, on_a_gpu):
    assert whisper.load_model(checkpoint).device.type == "ocl"
    assert whisper.load_model(checkpoint, device="cpu").device.type == "cpu"


def test_a_cpu_is_not_the_default(checkpoint, on_a_cpu):
    assert whisper.load_model(checkpoint).device.type != "ocl"


@pytest.mark.filterwarnings("ignore:FP16 is not supported on CPU")
@pytest.mark.parametrize("flags", [[], ["--device", "cpu"]], ids=str)
def test_the_command(checkpoint, expected, on_a_gpu, tmp_path, monkeypatch, flags):
    with wave.open(str(tmp_path / "sound.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(tiny_whisper.SOUND.tobytes())
    # The samples are already as Whisper asks ffmpeg for them, after a header of 44 bytes.
    (tmp_path / "ffmpeg").write_text("#!/bin/sh\nexec tail -c +45 sound.wav\n")
    (tmp_path / "ffmpeg").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    options = "--word_timestamps True --condition_on_previous_text False --temperature_increment_on_fallback None"
    command = ["sound.wav", "--model", checkpoint, "--beam_size", "2", *options.split(), *flags]
    with torch_ocl.profile() as profile:
        assert main(["run", "-m", "whisper", *command]) == 0
    assert bool(profile.by_kernel()) == (not flags)
    on_the_cpu = transcribe(whisper.load_model(checkpoint, "cpu"), beam_size=2)
    assert words(json.loads((tmp_path / "sound.json").read_text())) == words(on_the_cpu) != []
