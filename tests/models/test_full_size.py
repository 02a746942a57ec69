"""Whole models, with pretrained weights or from their configs. `-s` prints the errors."""

import statistics

import pytest
import torch
import torch.nn.functional as F
from models.comparison import generated, three_steps, without_dropout
from support import on_device_only, relative_error

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow

INPUTS = 3


def assert_as_accurate_as_cpu(model, loss, batches):
    with torch.no_grad():
        expected = model.eval()(batches[0][0]).logits
        with on_device_only():
            logits_error = relative_error(model.to("ocl")(batches[0][0].to("ocl")).logits, expected)
    model = without_dropout(model.cpu())
    errors = []
    for batch in batches:
        *steps, exact = (step.all_gradients for step in three_steps(model, loss, batch))
        errors.append([relative_error(gradients, exact) for gradients in steps])
    ours, theirs = map(statistics.mean, zip(*errors, strict=True))
    print(f"\n{type(model).__name__}: logits {logits_error:.1e}; gradients {ours:.1e}, the CPU's {theirs:.1e}", errors)
    assert logits_error < 1e-4
    assert ours <= 2 * theirs


@pytest.mark.parametrize("weights", ["pretrained", "random"])
def test_resnet_50(weights):
    kind = transformers.ResNetForImageClassification
    if weights == "pretrained":
        model = kind.from_pretrained("microsoft/resnet-50")
    else:
        model = kind(transformers.ResNetConfig(num_labels=1000))
    batches = [(torch.randn(2, 3, 224, 224), torch.randint(1000, (2,))) for _ in range(INPUTS)]
    assert_as_accurate_as_cpu(model, lambda model, x, labels: F.cross_entropy(model(x).logits, labels), batches)


@pytest.mark.parametrize("weights", ["pretrained", "random"])
def test_gpt2(weights):
    kind = transformers.GPT2LMHeadModel
    model = kind.from_pretrained("openai-community/gpt2") if weights == "pretrained" else kind(kind.config_class())

    def loss(model, tokens):  # the library's own is in float32 even for a float64 model
        return F.cross_entropy(model(tokens).logits[0, :-1], tokens[0, 1:])

    assert_as_accurate_as_cpu(model, loss, [(torch.randint(50257, (1, 32)),) for _ in range(INPUTS)])


def test_pretrained_whisper_gives_the_cpus_tokens():
    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    seconds = torch.arange(48000) / 16000
    tune = torch.sin(2 * torch.pi * 220 * 2 ** (seconds.mul(4).floor() / 12) * seconds) / 2
    extract = transformers.WhisperFeatureExtractor.from_pretrained(name)
    features = extract(tune.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    options = {"input_features": features, "language": "en", "min_new_tokens": 12, "max_new_tokens": 12}
    assert generated(model, "ocl", **options) == generated(model, "cpu", **options)


def test_pretrained_chat_model_gives_the_cpus_tokens():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    options = {**prompt, "max_new_tokens": 24, "do_sample": False}
    tokens = generated(model, "ocl", **options)
    assert tokens == generated(model, "cpu", **options)
    assert "Paris" in tokenizer.decode(tokens[0])
