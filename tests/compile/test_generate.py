"""transformers' `generate` with a static cache compiles and replays its decoding step."""

from collections import Counter

import pytest
import torch
from support import on_device_only

import torch_ocl
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.native import core

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("error:.*reduce-overhead")
NEW_TOKENS = 8
ATTENTION = "aten::_scaled_dot_product_fused_attention_overrideable"


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """Gains an item for each call that was replayed."""
    replayed = []

    class Counting(core.CallTapes):
        def replay(self, arguments):
            results = super().replay(arguments)
            replayed.extend([self] * (results is not None))
            return results

    monkeypatch.setattr(core, "CallTapes", Counting)
    torch.compiler.reset()
    yield replayed
    torch.compiler.reset()


def llama(layers=2):
    sizes = {"vocab_size": 96, "hidden_size": 128, "intermediate_size": 160, "num_hidden_layers": layers}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.2)
    return transformers.LlamaForCausalLM(config).eval()


def generate(model, prompt, **options):
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    prompt = prompt.to(model.device)
    mask = (prompt != 0).long()
    return model.generate(prompt, attention_mask=mask, do_sample=False, pad_token_id=0, **lengths | options).cpu()


def test_static_decoding_replays_with_few_launches(replays):
    model, prompt = llama(), torch.randint(3, 96, (1, 5))
    expected = generate(model, prompt, cache_implementation="static")
    assert not hasattr(model, "_compiled_call")
    model = model.to("ocl")
    with limited(kind="gpu"), on_device_only():
        assert torch.equal(generate(model, prompt, cache_implementation="static"), expected)
        replays.clear()
        assert torch.equal(generate(model, prompt, cache_implementation="static"), expected)
        assert len(replays) == NEW_TOKENS - 1

        # The loop learns of the end a step late, and must give nothing beyond it.
        end = expected[0, 7].item()
        early = generate(model, prompt, cache_implementation="static", eos_token_id=end, min_new_tokens=None)
        assert torch.equal(early, expected[:, : 6 + expected[0, 5:].tolist().index(end)])

        steps, step = [], model._compiled_call

        def profiled(**inputs):
            with torch_ocl.profile() as profile:
                outputs = step(**inputs)
            steps.append(profile.calls)
            return outputs

        model._compiled_call = profiled
        assert torch.equal(generate(model, prompt, cache_implementation="static"), expected)
    launches = Counter(call.op for call in steps[-1] for _ in call.kernels)
    # In each layer: two norms, rotation with the cache's update, and five others. Then the last norm and the head,
    # and at most five for positions, the mask and the caches' lengths.
    assert (launches["ocl::joined_products"], launches["ocl::finished_product"], launches[ATTENTION]) == (2, 2, 2)
    assert launches.total() <= 2 * 8 + 2 + 5
    assert all(f"[1, 2, {5 + NEW_TOKENS - 1}, 32]" in call.shapes for call in steps[-1] if call.op == ATTENTION)


def test_other_caches_and_disable_compile_stay_eager():
    model = llama(layers=1).to("ocl")
    cache = transformers.StaticCache(model.config, max_cache_len=8)
    static = {"past_key_values": cache, "cache": cache}
    dynamic = dict.fromkeys(static, transformers.DynamicCache())
    assert model._valid_auto_compile_criteria(static, transformers.GenerationConfig())
    assert not model._valid_auto_compile_criteria(static, transformers.GenerationConfig(disable_compile=True))
    assert not model._valid_auto_compile_criteria(dynamic, transformers.GenerationConfig())
    assert not model.cpu()._valid_auto_compile_criteria(static, transformers.GenerationConfig())


@pytest.mark.slow
def test_padded_batches_of_changing_sizes(kernel_kind, replays):
    model = llama()
    prompts = [torch.randint(3, 96, sizes) for sizes in ((2, 5), (3, 9), (3, 12))]
    for prompt in prompts:
        prompt[0, :2] = 0
    expected = [generate(model, prompt) for prompt in prompts]
    model = model.to("ocl")
    for prompt, tokens in zip(prompts, expected, strict=True):
        replays.clear()
        with on_device_only():
            assert torch.equal(generate(model, prompt, cache_implementation="static"), tokens)
        assert replays


def test_a_model_with_a_mask_can_be_captured():
    config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=11, use_cache=False)
    model, tokens = transformers.GPT2Model(config).eval().to("ocl"), torch.randint(11, (2, 5)).to("ocl")
    graph, mask = torch.ocl.Graph(), torch.ones_like(tokens)
    with torch.no_grad():
        with torch.ocl.graph(graph):
            captured = model(tokens, attention_mask=mask).last_hidden_state
        mask[:, 1] = 0
        graph.replay()
        torch.testing.assert_close(captured.cpu(), model(tokens, attention_mask=mask).last_hidden_state.cpu())
