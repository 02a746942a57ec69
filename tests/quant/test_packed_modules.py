"""`quantize_`, and what PyTorch and peft do with its layers."""

import copy
import io

import gguf
import pytest
import torch
import transformers
from quant.writing import tiny, write
from support import on_device_only, relative_error
from torch import nn

from torch_ocl import quant
from torch_ocl.quant import quantizing


def expanded(model):
    """The same values, in plain layers on the CPU."""
    return quant.dequantize_(copy.deepcopy(model)).cpu()


def small(format="q8_0"):
    return quant.quantize_(nn.Sequential(nn.Linear(64, 96), nn.ReLU(), nn.Linear(96, 5, bias=False)).to("ocl"), format)


def tied():
    model = nn.Sequential(nn.Embedding(50, 64), nn.Linear(64, 50, bias=False))
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize("device", ["ocl", "cpu"])
@pytest.mark.parametrize("format", [pytest.param("q8_0", marks=pytest.mark.slow), "q4_0"])
def test_blocks_are_those_of_the_gguf_package(format, device, monkeypatch):
    monkeypatch.setattr(quantizing, "PIECE", 4000)
    layer = nn.Linear(96, 201)
    weight = layer.weight.data
    weight *= torch.logspace(-6, 5, 201)[:, None]
    weight[0], weight[1], weight[2] = 0, torch.arange(96) - 47.5, torch.tensor([127, -0.5, 2.5]).repeat(32)
    expected = gguf.quantize(weight.numpy(), gguf.GGMLQuantizationType[format.upper()])
    with on_device_only():
        quant.quantize_(layer.to(device), format)
    assert torch.equal(layer.blocks.cpu(), torch.from_numpy(expected))


def test_which_layers_are_packed():
    class Own(nn.Linear):
        pass

    parts = {"plain": nn.Linear(32, 3), "odd": nn.Linear(33, 3), "own": Own(32, 3), "table": nn.Embedding(3, 32)}
    model = nn.ModuleDict(parts | {"head": nn.Sequential(nn.Linear(32, 3)), "shared": nn.Linear(32, 3)})
    model.also = model["shared"].weight
    assert quant.quantize_(model, "Q4_0", skip="head") is model
    assert [name for name, part in model.named_modules() if isinstance(part, quant.PackedModule)] == ["plain"]
    assert model["plain"] is parts["plain"] and "in_features=32" in repr(model) and "format=q4_0" in repr(model)


def test_bad_input_leaves_the_model_whole():
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 3))
    with pytest.raises(ValueError, match="q8_0 or q4_0, not 'q4_k'"):
        quant.quantize_(model, "q4_k")
    with pytest.raises(ValueError, match="'lm_head'.*no such module"):
        quant.quantize_(model, "q4_0", skip=["lm_head"])
    for value in (float("nan"), -float("inf"), 1e6):
        model[1].weight.data[1, 1] = value
        with pytest.raises(ValueError, match="weight of 1 has a NaN or a value over"):
            quant.quantize_(model, "q4_0")
    with pytest.raises(ValueError, match="meta device"):
        quant.quantize_(nn.Linear(32, 3, device="meta"), "q4_0")
    assert type(model[0]) is type(model[1]) is nn.Linear


def test_moves_casts_and_copies_keep_the_blocks_and_the_tie():
    model, tokens = quant.quantize_(tied(), "q8_0").to("ocl"), torch.randint(50, (2, 3))
    reference, blocks = expanded(model), model[0].blocks.cpu()
    assert reference[0].weight is reference[1].weight and type(reference[0]) is nn.Embedding
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    for each in (copy.deepcopy(model), torch.load(file, weights_only=False), model.half().cpu().float().to("ocl")):
        assert each[0].blocks is each[1].blocks and torch.equal(each[0].blocks.cpu(), blocks)
        with on_device_only():
            assert relative_error(each(tokens.to("ocl")), reference(tokens)) < 1e-5
    assert model.half()(tokens.to("ocl")).dtype == torch.float16


def test_a_state_dict_loads_only_into_the_same_format():
    source, model, x = small(), small(), torch.randn(3, 64).to("ocl")
    state = source.state_dict()
    model.load_state_dict(state)
    assert torch.equal(model(x), source(x))
    with pytest.raises(RuntimeError, match="0.weight is q8_0 in the checkpoint, and q4_0 in the model"):
        small("q4_0").load_state_dict(state)
    with pytest.raises(RuntimeError, match="0.weight is not packed in the checkpoint"):
        model.load_state_dict(expanded(source).state_dict())
    with pytest.raises(RuntimeError, match="size mismatch for 0.weight"):
        expanded(source).load_state_dict(state, strict=False)


def test_the_weight_reads_as_floats_and_refuses_writes():
    layer = small()[0]
    before = torch.ocl.memory_allocated()
    weight = layer.weight
    assert (weight.shape, weight.dtype, weight.device.type) == ((96, 64), torch.float32, "ocl")
    assert torch.ocl.memory_allocated() == before
    assert torch.equal(weight.cpu(), expanded(layer).weight) and weight.tolist() == weight.cpu().tolist()
    writes = (
        "layer.weight.data += 1",
        "layer.weight.data = x",
        "layer.weight[0] = 1",
        "layer.weight = nn.Parameter(x)",
    )
    for statement in (
        *writes,
        "nn.init.zeros_(layer.weight)",
        "layer.weight.data[0].zero_()",
        "layer.weight.T.mul_(2)",
    ):
        with pytest.raises(RuntimeError, match="dequantize_"):
            exec(statement, {"layer": layer, "x": torch.zeros(96, 64, device="ocl"), "nn": nn})


@torch.no_grad()
@pytest.mark.slow
def test_a_module_that_reads_its_layers_weights():
    model = quant.quantize_(nn.TransformerEncoderLayer(64, 4, 96, batch_first=True).eval().to("ocl"), "q8_0")
    x = torch.randn(2, 9, 64)
    assert isinstance(model.self_attn.out_proj, quant.PackedLinear)
    with on_device_only():
        assert relative_error(model(x.to("ocl")), expanded(model)(x)) < 1e-5


def adapted(model, **options):
    import peft

    torch.manual_seed(0)
    return peft.get_peft_model(model, peft.LoraConfig(r=4, init_lora_weights=False, **options)).train()


@pytest.mark.parametrize(
    "how",
    ["plain", *(pytest.param(how, marks=pytest.mark.slow) for how in ("compiled", "recomputed", "dora", "experts"))],
)
def test_a_qlora_steps_gradients_match_the_cpus(how, tmp_path):
    options = {"target_modules": "all-linear", "use_dora": how == "dora"}
    original, tokens = tiny("llama", tie_word_embeddings=True), torch.randint(256, (2, 9))
    if how == "experts":
        original = tiny(
            "qwen3_moe", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32, norm_topk_prob=True
        )
        options = {"target_modules": ["q_proj", "v_proj"]}
    model, _ = quant.load_gguf(write(original, tmp_path / "tiny.gguf", "q4_0"), dtype=torch.float32)
    if how == "recomputed":
        model.activation_checkpointing_enable()
    model, original = adapted(model, **options), adapted(original, **options)
    original(tokens, labels=tokens).loss.backward()
    with on_device_only():
        tokens = tokens.to("ocl")
        (torch.compile(model) if how == "compiled" else model)(tokens, labels=tokens).loss.backward()
    expected = {name: weight.grad for name, weight in original.named_parameters() if weight.requires_grad}
    gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}
    assert gradients.keys() == expected.keys() and len(expected) >= 8
    assert max(relative_error(gradients[name], expected[name]) for name in expected) < 1e-4


@pytest.mark.slow
def test_an_adapter_saves_loads_and_merges_once_expanded(tmp_path):
    import peft

    base, x = small(), torch.randn(3, 64).to("ocl")
    model = adapted(copy.deepcopy(base), target_modules=["0"])
    model.save_pretrained(tmp_path)
    resumed = peft.PeftModel.from_pretrained(base, tmp_path)
    assert torch.equal(resumed(x), model(x))
    with pytest.raises(RuntimeError, match="dequantize_"):
        resumed.merge_and_unload()
    torch.testing.assert_close(quant.dequantize_(resumed).merge_and_unload()(x), model(x))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast(dtype):
    model, x = small(), torch.randn(3, 64)
    with torch.autocast("ocl", dtype):
        y = model(x.to("ocl"))
    assert y.dtype == dtype and relative_error(y, expanded(model)(x)) < 3 * torch.finfo(dtype).eps


@pytest.mark.slow
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("model_type", ["t5", "bart"])
@torch.no_grad()
def test_models_that_ask_for_a_weights_dtype_or_scale_their_embeddings(model_type, compiled):
    sizes = {"vocab_size": 50, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        model_type, **sizes, num_decoder_layers=1, decoder_layers=1, scale_embedding=True
    )
    model = quant.quantize_(transformers.AutoModelForSeq2SeqLM.from_config(config).eval().to("ocl"), "q8_0")
    tokens = torch.randint(3, 50, (2, 5))
    expected = expanded(model)(tokens, decoder_input_ids=tokens).logits
    assert isinstance(model.get_input_embeddings(), quant.PackedEmbedding)
    with on_device_only():
        scores = (torch.compile(model) if compiled else model)(tokens.to("ocl"), decoder_input_ids=tokens.to("ocl"))
    assert relative_error(scores.logits, expected) < 1e-4


@pytest.mark.slow
def test_a_saved_model_is_not_taken_for_an_unpacked_one(tmp_path):
    quant.quantize_(tiny("llama", tie_word_embeddings=True), "q8_0").save_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match="mismatch"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
