"""Writes transformers models as GGUF files, in the way of llama.cpp's converter.

python tests/quant/writing.py HuggingFaceTB/SmolLM2-135M-Instruct q4_0 smol.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

ARCHITECTURES = {"mistral": "llama", "mixtral": "llama", "gemma3_text": "gemma3"}
LETTERS = [*sorted(ByteLevel.alphabet()), "he", "<|im_end|>", "</s>"]


def tiny(model_type, **fields):
    """Every weight is random, the norms and biases too."""
    sizes = {"vocab_size": 272, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 1 << 14}
    tokens = {"bos_token_id": None, "pad_token_id": None, "eos_token_id": len(LETTERS) - 1}
    config = transformers.AutoConfig.for_model(model_type, **sizes | heads | tokens | fields)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for parameter in model.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
    return model


def write(model, path, format="q8_0", tokenizer=None, change=None, **options):
    """Leaves in `model` the values that the file holds. `format` may be a function of the tensor's name.

    `change` gets the writer before it writes.
    """
    config = model.config
    architecture = ARCHITECTURES.get(config.model_type, config.model_type.replace("_", ""))
    writer = gguf.GGUFWriter(path, architecture, **options)
    _describe(writer, model)
    _add_tokenizer(writer, config, tokenizer)
    for name, values in _tensors(model, architecture):
        is_packed = values.ndim > 1 and "gate_inp" not in name
        add_tensor(writer, name, values, (format(name) if callable(format) else format) if is_packed else "f32", model)
    if change:
        change(writer)
    finish(writer)
    return writer.format_shard_names(Path(path))[0]


def add_tensor(writer, name, values, format, model):
    kind = gguf.GGMLQuantizationType[format.upper()]

    def stored(tensor):
        return gguf.quantize(tensor.contiguous().numpy(), kind)

    values.copy_(torch.from_numpy(gguf.dequantize(data := stored(values), kind)))
    if writer.arch == "llama" and name.split(".")[-2] in ("attn_q", "attn_k"):
        heads = model.config.num_attention_heads if "attn_q" in name else model.config.num_key_value_heads
        data = data.reshape(heads, 2, -1, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
    if writer.arch.startswith("gemma") and name.endswith("norm.weight"):
        data = data + 1
    writer.add_tensor(name, data[0] if "gate_inp_shexp" in name else data, raw_dtype=kind)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(model, architecture):
    (key,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(key, model.config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), parameter.data.chunk(2, 1), strict=True):
                yield f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight", half
        elif name.endswith("experts.down_proj"):
            yield f"blk.{name.split('.')[2]}.ffn_down_exps.weight", parameter.data
        else:
            yield names.get_name(name, (".weight", ".bias")), parameter.data


def _describe(writer, model):
    config = model.config
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(getattr(config, "rms_norm_eps", 1e-5))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    if writer.arch == "llama":
        writer.add_rope_dimension_count(head_size)
    if writer.arch in ("gemma2", "gemma3"):
        writer.add_sliding_window(config.sliding_window)
    if writer.arch == "gemma2":
        writer.add_attn_logit_softcapping(config.attn_logit_softcapping)
        writer.add_final_logit_softcapping(config.final_logit_softcapping)
    if hasattr(config, "num_experts_per_tok"):
        writer.add_expert_count(getattr(config, "num_experts", None) or config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
    if hasattr(config, "moe_intermediate_size"):
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    if hasattr(config, "shared_expert_intermediate_size"):
        writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope.get("original_max_position_embeddings", 0))
    elif rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(torch.arange(0, head_size, 2) / head_size)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())


def _add_tokenizer(writer, config, tokenizer):
    tokens, merges, special = LETTERS, ["h e"], LETTERS[-2:]
    if tokenizer is not None:
        tokens, special = tokenizer.convert_ids_to_tokens(range(len(tokenizer))), tokenizer.get_added_vocab()
        merges = [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    tokens = [*tokens, *(f"[PAD{index}]" for index in range(len(tokens), config.vocab_size))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_merges(merges)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_chat_template(
        tokenizer.chat_template if tokenizer else "{% for m in messages %}{{m.content}}{% endfor %}"
    )


def convert(name, format, path):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return write(model, path, format, transformers.AutoTokenizer.from_pretrained(name))


if __name__ == "__main__":
    convert(*sys.argv[1:])
