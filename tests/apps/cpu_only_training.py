"""A program for the CPU, which prints what each library computed. The argument says whether it imports torch_ocl."""

import json
import sys

import datasets
import lightning
import peft
import sentence_transformers
import torch
import transformers
from tiny_models import QUIET, losses, paint, regression, rows, save_llama, stable_diffusion, train


def results(device):
    """With None, each library chooses."""
    save_llama("base")
    four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True)
    base = transformers.LlamaForCausalLM.from_pretrained("base", quantization_config=four_bits, device_map=device)
    adapted = peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear", lora_dropout=0.5))
    trainer = train(adapted, "checkpoints", use_cpu=bool(device))
    base = transformers.LlamaForCausalLM.from_pretrained("base", device_map=device or "auto")
    loaded = peft.PeftModel.from_pretrained(base, "checkpoints/checkpoint-4", torch_device=device)
    fitted = regression(lightning)
    lightning.Trainer(accelerator=device or "auto", precision="bf16-mixed", max_epochs=1, **QUIET).fit(fitted, rows())
    table = datasets.Dataset.from_dict({"x": [[1, 2]]}).map(lambda row: {"y": row["x"] * 2}).with_format("torch")
    return {
        "Trainer and bitsandbytes": losses(trainer),
        "peft": loaded(torch.arange(4)[None]).logits.tolist(),
        "pipeline": transformers.pipeline("feature-extraction", "base", device=device)("1 2"),
        "sentence-transformers": sentence_transformers.SentenceTransformer("base", device=device)
        .encode("1 2")
        .tolist(),
        "Lightning": fitted.layer.weight.tolist(),
        "diffusers": paint(stable_diffusion()).tolist(),
        "datasets": table[0]["y"].tolist(),
    }


if sys.argv[1] == "without":
    print(json.dumps([results(None), results("cpu")]))
    assert "torch_ocl" not in sys.modules
else:
    from torch_ocl.compat import default_device

    default_device.is_gpu = lambda: False
    by_default = results(None)
    default_device.is_gpu = lambda: True
    print(json.dumps([by_default, results("cpu")]))
    assert not torch.ocl.is_initialized()
