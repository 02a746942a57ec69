"""Runs ComfyUI's server on the loopback interface, and compares its pictures with those of `--cpu`.

COMFYUI_FOLDER names a copy of ComfyUI that has ComfyUI-GGUF in custom_nodes/. Their requirements must be installed.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

FOLDER = os.environ.get("COMFYUI_FOLDER")
pytestmark = pytest.mark.skipif(not FOLDER, reason="COMFYUI_FOLDER is not set")

AS_CUDA = ["-m", "torch_ocl", "run", "--as-cuda", "--shapes", "--json"]
LOADERS = {
    "plain": ("UNETLoader", {"unet_name": "tiny.safetensors", "weight_dtype": "default"}),
    "gguf": ("UnetLoaderGGUF", {"unet_name": "tiny.gguf"}),
}
PICTURES = ("plain", "gguf", "gguf_lora")


def workflow(name):
    sampling = {"seed": 1, "steps": 2, "cfg": 2.0, "sampler_name": "euler", "scheduler": "normal", "denoise": 1.0}
    inputs = {"model": ["lora", 0], "positive": ["yes", 0], "negative": ["no", 0], "latent_image": ["empty", 0]}
    lora = {"model": ["unet", 0], "lora_name": "tiny.safetensors", "strength_model": float("lora" in name)}
    nodes = {
        "unet": LOADERS[name.partition("_")[0]],
        "lora": ("LoraLoaderModelOnly", lora),
        "clip": ("CLIPLoader", {"clip_name": "tiny.safetensors", "type": "stable_diffusion"}),
        "vae": ("VAELoader", {"vae_name": "tiny.safetensors"}),
        "yes": ("CLIPTextEncode", {"clip": ["clip", 0], "text": "an old card"}),
        "no": ("CLIPTextEncode", {"clip": ["clip", 0], "text": "dust"}),
        "empty": ("EmptyLatentImage", {"width": 48, "height": 48, "batch_size": 1}),
        "sample": ("KSampler", sampling | inputs),
        "decode": ("VAEDecode", {"samples": ["sample", 0], "vae": ["vae", 0]}),
        "save": ("SaveImage", {"images": ["decode", 0], "filename_prefix": name}),
    }
    return {key: {"class_type": kind, "inputs": values} for key, (kind, values) in nodes.items()}


def serve(base, output, launcher, *flags, pictures=PICTURES):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def ask(path, body=None):
        """Waits until the server has an answer."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + 1200
        while server.poll() is None and time.monotonic() < deadline:
            try:
                with direct.open(f"http://127.0.0.1:{port}/{path}", body and json.dumps(body).encode()) as response:
                    if answer := json.load(response):
                        return answer
            except urllib.error.HTTPError as refusal:
                pytest.fail(refusal.read().decode())
            except urllib.error.URLError:
                pass
            time.sleep(0.5)
        pytest.fail((output / "log").read_text())

    command = [sys.executable, *launcher, str(Path(FOLDER, "main.py")), *flags, "--listen", "127.0.0.1"]
    command += ["--port", str(port), "--base-directory", str(base), "--output-directory", str(output)]
    command += ["--disable-api-nodes", "--database-url", "sqlite:///:memory:"]
    with (output / "log").open("w") as log, (output / "report").open("w") as report:
        server = subprocess.Popen(command, stdout=report, stderr=log)
    try:
        device = ask("system_stats")["devices"][0]
        for name in pictures:
            (result,) = ask(f"history/{ask('prompt', {'prompt': workflow(name)})['prompt_id']}").values()
            assert result["status"]["status_str"] == "success", (output / "log").read_text()
    finally:
        server.send_signal(signal.SIGINT)
        server.wait(120)
    drawn = {name: np.asarray(Image.open(output / f"{name}_00001_.png"), float) for name in pictures}
    report = json.loads((output / "report").read_text().splitlines()[-1]) if launcher else None
    return SimpleNamespace(pictures=drawn, log=(output / "log").read_text(), report=report, device=device)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    base = tmp_path_factory.mktemp("comfyui")
    subprocess.run([sys.executable, Path(__file__).with_name("tiny_comfy.py"), FOLDER, base], check=True)
    (base / "custom_nodes").mkdir()
    (base / "custom_nodes/ComfyUI-GGUF").symlink_to(Path(FOLDER, "custom_nodes/ComfyUI-GGUF").resolve())
    return base


@pytest.fixture(scope="module")
def expected(base, tmp_path_factory):
    pictures = serve(base, tmp_path_factory.mktemp("cpu"), [], "--cpu").pictures
    assert distance(pictures["gguf"], pictures["gguf_lora"]) > 4 and pictures["plain"].std() > 20
    return pictures


def distance(picture, other):
    """In levels of 255."""
    return np.abs(picture - other).mean()


def assert_close(pictures, expected):
    for name, picture in pictures.items():
        assert distance(picture, expected[name]) < 1.5, name


def ops(ran):
    assert ran.report["fallbacks"] == []
    return {row["name"] for row in ran.report["ops"]}


def test_text_to_image(base, expected, tmp_path):
    ran = serve(base, tmp_path, AS_CUDA)
    assert_close(ran.pictures, expected)
    assert ran.device["name"].startswith("ocl:0 ")
    for line in ("weight dtype torch.float16", "text encoder model load device: ocl:0", "VAE load device: ocl:0"):
        assert line in ran.log
    assert "Using pytorch attention\n" in ran.log and "Using pytorch attention in VAE" in ran.log
    assert any("attention" in name for name in ops(ran)) and any("packed_linear" in name for name in ops(ran))


def test_weights_that_stay_on_the_host(base, expected, tmp_path):
    ran = serve(base, tmp_path, AS_CUDA, "--novram")
    assert_close(ran.pictures, expected)
    assert "loaded partially" in ran.log and any("packed_linear" in name for name in ops(ran))


def test_the_variable_and_low_memory(base, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_AS_CUDA", "1")
    ran = serve(base, tmp_path, [], "--lowvram", "--async-offload", pictures=["plain"])
    assert_close(ran.pictures, expected)
    assert "LOW_VRAM" in ran.log and "weight dtype torch.float16" in ran.log and ran.device["type"] == "ocl"
