"""transformers' and diffusers' own ways of loading GGUF files reach our kernels."""

import gguf
import pytest
import torch
import transformers
from quant.writing import LETTERS, finish
from support import on_device_only, relative_error

import torch_ocl
from torch_ocl import quant
from torch_ocl.runtime.limits import limited

pytestmark = pytest.mark.slow
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def add_random(writer, name, *shape):
    values = 0.2 * torch.randn(shape).numpy()
    if len(shape) == 1 or "gate_inp" in name or shape[-1] % 32:
        writer.add_tensor(name, -abs(values) if name.endswith("ssm_a") else values + ("norm" in name))
    else:
        writer.add_tensor(name, gguf.quantize(values, Q8_0), raw_dtype=Q8_0)


def write_qwen35_moe(path):
    """One recurrent layer, whose value heads the file keeps in another order, and one attention layer."""
    writer = gguf.GGUFWriter(path, "qwen35moe")
    sizes = {"block_count": 2, "context_length": 64, "embedding_length": 64, "full_attention_interval": 2}
    sizes |= {"attention.head_count": 2, "attention.head_count_kv": 1, "attention.key_length": 32}
    sizes |= {"ssm.conv_kernel": 4, "ssm.state_size": 16, "ssm.group_count": 2, "ssm.time_step_rank": 4}
    sizes |= {"ssm.inner_size": 64, "rope.dimension_count": 8, "expert_count": 4, "expert_used_count": 2}
    sizes |= {"expert_feed_forward_length": 32, "expert_shared_feed_forward_length": 32}
    for key, size in sizes.items():
        writer.add_uint32(f"qwen35moe.{key}", size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e4)
    writer.add_rope_dimension_sections([2, 1, 1, 0])
    writer.add_token_list(LETTERS)
    recurrent = {"attn_qkv": (128, 64), "attn_gate": (64, 64), "ssm_alpha": (4, 64), "ssm_beta": (4, 64)}
    recurrent |= {"ssm_conv1d": (128, 4), "ssm_norm": (16,), "ssm_out": (64, 64)}
    attention = {"attn_q": (128, 64), "attn_k": (32, 64), "attn_v": (32, 64), "attn_output": (64, 64)}
    attention |= {"attn_q_norm": (32,), "attn_k_norm": (32,)}
    both = {"attn_norm": (64,), "post_attention_norm": (64,), "ffn_gate_inp": (4, 64), "ffn_gate_inp_shexp": (64,)}
    for part, shape in {"gate": (32, 64), "up": (32, 64), "down": (64, 32)}.items():
        both |= {f"ffn_{part}_exps": (4, *shape), f"ffn_{part}_shexp": shape}
    for layer, shapes in enumerate((recurrent | both, attention | both)):
        for name, shape in shapes.items():
            add_random(writer, f"blk.{layer}.{name}.weight", *shape)
    add_random(writer, "blk.0.ssm_a", 4)
    add_random(writer, "blk.0.ssm_dt.bias", 4)
    add_random(writer, "token_embd.weight", len(LETTERS), 64)
    add_random(writer, "output_norm.weight", 64)
    finish(writer)


def ops_of(run):
    with on_device_only(), torch_ocl.profile() as profile:
        result = run()
    return result, {call.op for call in profile.calls}


@pytest.mark.libraries
@torch.no_grad()
def test_transformers_keeps_weights_packed_only_on_ocl(tmp_path):
    write_qwen35_moe(tmp_path / "tiny.gguf")
    model, expanded = (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file="tiny.gguf", **options)
        for options in ({"device_map": "ocl"}, {"quantization_config": transformers.GgufConfig(dequantize=True)})
    )
    assert not any(isinstance(module, quant.PackedModule) for module in expanded.modules())
    assert model.lm_head.blocks is model.model.embed_tokens.blocks
    tokens = torch.randint(256, (1, 12))
    scores, ops = ops_of(lambda: model(tokens.to("ocl")).logits)
    assert relative_error(scores, expanded(tokens).logits) < 1e-4
    assert {op for op in ops if "packed" in op} == {f"ocl::packed_{op}" for op in ("linear", "embedding", "experts")}
    reordered = "model.layers.0.linear_attn.out_proj.weight"
    assert torch.equal(model.get_submodule(reordered[:-7]).weight.cpu(), expanded.get_parameter(reordered))


@pytest.mark.parametrize("compiled", [False, True])
def test_diffusers_multiplies_without_expanding(compiled, tmp_path):
    import diffusers

    sizes = {"in_channels": 32, "joint_attention_dim": 32, "pooled_projection_dim": 32, "axes_dims_rope": (4, 14, 14)}
    layers = {"num_layers": 1, "num_single_layers": 1, "attention_head_dim": 32, "num_attention_heads": 2}
    original = diffusers.FluxTransformer2DModel(**sizes, **layers)
    original.save_config(tmp_path)
    writer = gguf.GGUFWriter(tmp_path / "flux.gguf", "flux")
    for name, weight in original.state_dict().items():
        add_random(writer, name, *weight.shape)
    finish(writer)
    on_cpu = diffusers.FluxTransformer2DModel.from_single_file(
        str(tmp_path / "flux.gguf"), config=str(tmp_path), quantization_config=diffusers.GGUFQuantizationConfig()
    )
    inputs = [torch.randn(1, 6, 32), torch.randn(1, 3, 32), torch.randn(1, 32), torch.rand(1)]
    inputs += [torch.rand(6, 3), torch.rand(3, 3)]
    expected = on_cpu(inputs[0].requires_grad_(), *inputs[1:]).sample
    (expected_gradient,) = torch.autograd.grad(expected.sum(), inputs[0])
    model = on_cpu.to("ocl")
    model = torch.compile(model, fullgraph=True) if compiled else model
    with limited(fp64=False):  # as on many small cards; Flux would compute its rotary table in it
        result, ops = ops_of(lambda: model(*(x.to("ocl") for x in inputs)).sample)
    assert relative_error(result, expected) < 3e-3  # diffusers rounds the weights that it expands to float16
    (gradient,) = torch.autograd.grad(result.sum(), inputs[0])
    assert type(result) is type(gradient) is torch.Tensor and relative_error(gradient, expected_gradient) < 3e-3
    assert "ocl::packed_linear" in ops and not any("mm" in op for op in ops)
