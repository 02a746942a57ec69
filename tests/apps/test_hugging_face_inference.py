"""pipeline(), SentenceTransformer(), bitsandbytes and `generate`, with no device named."""

from types import SimpleNamespace
from unittest.mock import ANY

import accelerate
import pyopencl
import pytest
import sentence_transformers
import torch
import transformers
from apps.tiny_models import llama, save_llama, sentences
from support import relative_error

from torch_ocl.frontend import memory
from torch_ocl.plan import Capabilities
from torch_ocl.runtime import devices

TOKENS = torch.stack([row["input_ids"] for row in sentences()[:2]])
TEXTS = [" ".join(map(str, row)) for row in TOKENS.tolist()]


@pytest.fixture(params=["ocl", "cpu"], ids=["ocl:0 is a GPU", "ocl:0 is the CPU"])
def default(request):
    request.getfixturevalue("on_a_gpu" if request.param == "ocl" else "on_a_cpu")
    return request.param


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("llama"))


def test_pipeline(default, saved, monkeypatch):
    if default == "cpu":  # transformers remembers that it has seen CUDA
        monkeypatch.setattr("transformers.pipelines.base.is_torch_cuda_available", lambda: False)

    def features(**options):
        extract = transformers.pipeline("feature-extraction", **{"model": saved} | options)
        assert extract.device.type == extract.model.device.type
        return extract.device.type, extract(TEXTS[0], return_tensors=True)

    named, expected = features(device="cpu")
    assert named == features(device=-1)[0] == features(device_map="cpu")[0] == "cpu"
    on_device = {"model": transformers.AutoModel.from_pretrained(saved).to("ocl"), "tokenizer": saved}
    split = {"embed_tokens": 0, "layers": 0, "rotary_emb": 0, "norm": "cpu"}
    cases = [({}, default), ({"device": 0}, default), ({"device_map": "auto"}, default), ({"device": "ocl"}, "ocl")]
    for options, device in [*cases, (on_device, "ocl"), ({"device_map": split}, "ocl")]:
        found, result = features(**options)
        assert found == device and relative_error(result, expected) < 1e-4, options


def test_sentence_transformer(default, saved):
    model, on_cpu = (sentence_transformers.SentenceTransformer(saved, device=device) for device in (None, "cpu"))
    assert (model.device.type, on_cpu.device.type) == (default, "cpu")
    assert model.encode(TEXTS) == pytest.approx(on_cpu.encode(TEXTS), abs=1e-5)


def test_a_cached_loss_repeats_its_dropout():
    from sentence_transformers.base.losses.gradcache import RandContext

    x = torch.ones(8, 64).to("ocl")
    as_before = RandContext(x)
    first, second = (torch.dropout(x, 0.5, True).cpu() for _ in range(2))
    with as_before:
        assert torch.equal(torch.dropout(x, 0.5, True).cpu(), first) and not torch.equal(first, second)


@pytest.mark.parametrize("device_map", [None, "auto"])
@pytest.mark.parametrize("bits", [4, 8])
@torch.no_grad()
def test_bitsandbytes(bits, device_map, default, saved, exact_4_bits):
    def load(device_map):
        config = transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, bnb_4bit_quant_type="nf4")
        return transformers.LlamaForCausalLM.from_pretrained(saved, quantization_config=config, device_map=device_map)

    model, on_cpu = load(device_map), load("cpu")
    assert {weight.device.type for weight in model.parameters()} == {default}
    ours, cpus = (each.model.layers[0].mlp.up_proj for each in (model, on_cpu))
    assert ours.weight.element_size() == 1 and torch.equal(ours.weight.data.cpu(), cpus.weight.data)
    if bits == 4:
        assert relative_error(model(TOKENS.to(default)).logits, on_cpu(TOKENS).logits) < 1e-4


def test_auto_spreads_a_model_over_cards_alone(monkeypatch):
    def device(index, kind, is_integrated):
        handle = SimpleNamespace(type=getattr(pyopencl.device_type, kind.upper()), host_unified_memory=is_integrated)
        return SimpleNamespace(index=index, handle=handle, capabilities=Capabilities(kind=kind))

    machine = [device(0, "gpu", False), device(1, "gpu", False), device(2, "gpu", True), device(3, "cpu", True)]
    monkeypatch.setattr(devices, "all_devices", lambda: machine)
    monkeypatch.setattr(memory, "mem_get_info", lambda index: (100 + index, 200))
    assert accelerate.utils.get_max_memory() == {0: 100, 1: 101, "cpu": ANY}
    assert accelerate.utils.get_max_memory({3: "1KB"}) == {3: 1000}
    machine[:] = [device(0, "cpu", True)]
    assert list(accelerate.utils.get_max_memory()) == ["cpu"]


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"cache_implementation": "offloaded_static"}], ids=str)
def test_the_offloaded_cache(options):
    model = llama(num_hidden_layers=3).eval()
    usual = {"max_new_tokens": 4, "return_dict_in_generate": True, "output_logits": True, "disable_compile": True}
    expected = model.generate(TOKENS, **usual | options | {"cache_implementation": None})
    result = model.to("ocl").generate(TOKENS.to("ocl"), **usual | {"cache_implementation": "offloaded"} | options)
    assert torch.equal(result.sequences.cpu(), expected.sequences)
    assert relative_error(torch.stack(result.logits), torch.stack(expected.logits)) < 1e-4
    assert [layer.keys.device.type for layer in result.past_key_values.layers] == ["ocl", "cpu", "cpu"]
