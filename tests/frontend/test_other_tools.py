"""Runs the lines that docs/integrations.md gives, and the examples. They download models."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from support import on_device_only
from torch import nn

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


def run_documented(containing, **names):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "integrations.md").read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    with on_device_only():
        exec(block, names)
    return names


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_pipeline():
    names = run_documented("pipeline(")
    model, (ours,) = names["classify"].model, names["result"]
    assert model.device.type == "ocl"
    (cpus,) = names["pipeline"]("text-classification", model.name_or_path, device="cpu")(names["text"])
    assert ours == {"label": cpus["label"], "score": pytest.approx(cpus["score"], abs=1e-4)}


def test_a_model_loads_straight_onto_the_device():
    from transformers import AutoModel, GPT2Config

    AutoModel.from_config(GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1)).save_pretrained("model")
    assert AutoModel.from_pretrained("model", device_map="ocl").device.type == "ocl"


def test_trainer(monkeypatch):
    from transformers import GPT2Config, GPT2LMHeadModel

    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "cpu")  # so that the documented line is undone
    model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=32, n_layer=1, n_head=1))
    tokens = torch.arange(8)[None]
    before = model(tokens, labels=tokens).loss.item()
    run_documented("TrainingArguments", model=model, dataset=[{"input_ids": tokens[0], "labels": tokens[0]}] * 64)
    assert model.device.type == "ocl" and list(Path("checkpoints").glob("*/model.safetensors"))
    assert model.cpu()(tokens, labels=tokens).loss.item() < 0.9 * before


def test_lightning():
    import lightning

    class Doubling(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.factor = nn.Parameter(torch.zeros(()))

        def training_step(self, x):
            assert x.is_ocl and self.factor.is_ocl
            loss = nn.functional.mse_loss(self.factor * x, 2 * x)
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.25)

    model = Doubling()
    run_documented("lightning", model=model, loader=torch.utils.data.DataLoader(torch.ones(32), batch_size=4))
    assert model.factor.item() == pytest.approx(2, abs=1e-3)


def example(name, *arguments, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    with on_device_only():
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_the_picture_example_agrees_with_the_cpu(capsys, monkeypatch):
    import sklearn.datasets

    picture = str(Path(sklearn.datasets.__file__).parent / "images" / "flower.jpg")
    ours, cpus = (
        example("classify.py", picture, "--device", device, capsys=capsys, monkeypatch=monkeypatch)
        for device in ("ocl", "cpu")
    )
    assert ours == cpus and len(ours.splitlines()) == 5


def test_the_text_example_agrees_with_the_cpu(capsys, monkeypatch):
    def generate(*options):
        return example("generate.py", "Hello", "--tokens", "8", *options, capsys=capsys, monkeypatch=monkeypatch)

    greedy = generate("--greedy")
    assert greedy == generate("--greedy", "--device", "cpu") != generate()
    assert len(greedy.split()) > 4
