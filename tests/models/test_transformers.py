"""Models of the transformers library, in tiny configs."""

import pytest
import torch
from models.comparison import assert_trains_as_on_cpu, generated, language_loss, logits, step, without_dropout
from support import on_device_only, relative_error

transformers = pytest.importorskip("transformers")
slow = pytest.mark.slow

WORDS = 97
TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
BLOCKS = LAYERS | {"intermediate_size": 48}
GROUPED = BLOCKS | {"num_key_value_heads": 2, "head_dim": 8}
BOTH_HALVES = {"d_model": 32, "decoder_start_token_id": 1} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
}

PICTURE_MODELS = {
    "resnet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]},
    "efficientnet": {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320, "initializer_range": 0.3},
    "convnext": {"num_stages": 2, "hidden_sizes": [16, 32], "depths": [1, 1], "layer_scale_init_value": 0.5},
    "vit": BLOCKS | {"image_size": 64, "patch_size": 16},
    "swin": {"image_size": 64, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4},
    "dinov2": LAYERS | {"image_size": 32, "patch_size": 8},  # so it interpolates its positions
}
CAUSAL_MODELS = {
    "gpt2": LAYERS,
    "llama": GROUPED,
    "mixtral": GROUPED | {"num_local_experts": 4},
    "gemma2": GROUPED | {"sliding_window": 4},
    "bloom": LAYERS,
    "mamba": {"hidden_size": 32, "num_hidden_layers": 1, "state_size": 4},
}
TRANSLATION_MODELS = {
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0},
    "bart": BOTH_HALVES,
}


def names(models, quick=()):
    return [pytest.param(name, marks=() if name in quick else slow) for name in models]


def build(task, name, options):
    config = transformers.AutoConfig.for_model(name, **options)
    return without_dropout(getattr(transformers, f"AutoModelFor{task}").from_config(config))


def padded_tokens():
    mask = torch.arange(11) < torch.tensor([[11], [7]])
    return torch.randint(3, WORDS, (2, 11)) * mask, mask.long()


@pytest.mark.parametrize("name", names(PICTURE_MODELS))
def test_picture_model(name):
    model = build("ImageClassification", name, PICTURE_MODELS[name])
    assert_trains_as_on_cpu(model, logits, torch.randn(4, 3, 64, 64))


@pytest.mark.parametrize("name", names(CAUSAL_MODELS, quick=["gpt2"]))
def test_causal_model(name):
    model = build("CausalLM", name, CAUSAL_MODELS[name] | TOKENS)
    if name == "mixtral":
        model.set_experts_implementation("eager")  # the CPU's grouped product has no float64
    assert_trains_as_on_cpu(model, language_loss, torch.randint(3, WORDS, (2, 11)))


@slow
def test_experts_in_one_grouped_product():
    """The library's default, which takes CUDA's path on any device but the CPU."""
    model, tokens = build("CausalLM", "mixtral", CAUSAL_MODELS["mixtral"] | TOKENS), torch.randint(3, WORDS, (2, 11))
    ours, theirs = (step(model, language_loss, [tokens], device) for device in ("ocl", "cpu"))
    assert relative_error(ours.all_gradients, theirs.all_gradients) < 1e-5


@slow
def test_gpt2_learns_with_dropout():
    model = build("CausalLM", "gpt2", LAYERS | TOKENS).train().to("ocl")
    tokens = torch.randint(WORDS, (4, 16)).to("ocl")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    losses = []
    with on_device_only():
        for _ in range(20):
            optimizer.zero_grad()
            losses.append(language_loss(model, tokens))
            losses[-1].backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    assert losses[-1].item() < losses[0].item() / 2


@slow
@pytest.mark.parametrize("name", ["bert", "deberta-v2"])
def test_masked_model(name):
    model = build("MaskedLM", name, BLOCKS | TOKENS)
    assert_trains_as_on_cpu(model, lambda model, x, mask: model(x, mask, labels=x).loss, *padded_tokens())


@pytest.mark.parametrize("name", names(TRANSLATION_MODELS))
def test_translation_model(name):
    model = build("Seq2SeqLM", name, TRANSLATION_MODELS[name] | TOKENS)
    assert_trains_as_on_cpu(model, lambda model, x, mask: model(x, mask, labels=x).loss, *padded_tokens())


@slow
def test_whisper():
    options = BOTH_HALVES | TOKENS | {"num_mel_bins": 8, "max_source_positions": 20, "begin_suppress_tokens": None}
    inputs = torch.randn(2, 8, 40), torch.randint(3, WORDS, (2, 6))
    assert_trains_as_on_cpu(build("SpeechSeq2Seq", "whisper", options), lambda m, x, y: m(x, labels=y).loss, *inputs)


@slow
def test_wav2vec2():
    convolutions = {"conv_dim": [16, 16], "conv_stride": [5, 2], "conv_kernel": [10, 3], "num_conv_pos_embeddings": 16}
    model = build("CTC", "wav2vec2", BLOCKS | TOKENS | convolutions | {"num_conv_pos_embedding_groups": 2})
    inputs = torch.randn(2, 400), torch.randint(3, WORDS, (2, 6))
    assert_trains_as_on_cpu(model, lambda model, sound, labels: model(sound, labels=labels).loss, *inputs)


@pytest.fixture
def llama():
    return build("CausalLM", "llama", GROUPED | TOKENS | {"initializer_range": 0.3})


@pytest.fixture
def prompt():
    tokens, mask = padded_tokens()
    return {"input_ids": tokens.flip(1), "attention_mask": mask.flip(1), "min_new_tokens": 8, "max_new_tokens": 8}


@slow
@pytest.mark.parametrize(
    "search", [{}, {"num_beams": 3}, {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2}], ids=str
)
def test_llama_generates_the_cpus_tokens(llama, prompt, search):
    assert generated(llama, "ocl", **prompt, **search) == generated(llama, "cpu", **prompt, **search)


@slow
def test_llama_samples_likely_tokens_as_the_seed_decides(llama, prompt):
    def sample(seed):
        torch.manual_seed(seed)
        return generated(llama, "ocl", **prompt, do_sample=True, temperature=1.5, top_k=5, top_p=0.95)

    assert sample(1) == sample(1) != sample(2)
    unpadded = torch.tensor(sample(1)[:1])
    scores = llama(unpadded).logits[0, -9:-1].index_fill(1, torch.tensor(TOKENS["eos_token_id"]), -torch.inf)
    assert (scores.topk(5).indices == unpadded[0, -8:, None]).any(1).all()
