"""A transformers config from a GGUF header: transformers' table of keys, and what that table leaves to defaults."""

import math
from typing import Any

import numpy as np
import torch
import transformers
from transformers.integrations.ggml import GGUF_CONFIG_DEFAULTS_MAPPING, GGUF_CONFIG_MAPPING
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from torch_ocl.quant.gguf_files.header import GgufError, Header

# For each architecture, transformers' model type and its table of keys. Mistral's files call themselves "llama".
ARCHITECTURES = {
    "llama": ("llama", "llama"),
    "qwen2": ("qwen2", "qwen2"),
    "qwen2moe": ("qwen2_moe", "qwen2_moe"),
    "qwen3": ("qwen3", "qwen3"),
    "qwen3moe": ("qwen3_moe", "qwen3_moe"),
    "gemma": ("gemma", "gemma2"),
    "gemma2": ("gemma2", "gemma2"),
    "gemma3": ("gemma3_text", "gemma3"),
}
ROPE_FACTORS = "rope_freqs.weight"
_REQUIRED = ("block_count", "context_length", "embedding_length", "attention.head_count")
_FRACTIONS = ("epsilon", "freq_base", "freq_base_swa", "factor", "scale_linear", "softcapping", "fast", "slow")
_LAYERS_OF_27B = {"gemma2": 46, "gemma3": 62}
_TABLES: dict[str, Any] = GGUF_CONFIG_MAPPING
_MISSING: Any = object()


class _Keys:
    """The numbers that a header gives for its architecture."""

    def __init__(self, header: Header) -> None:
        self.header, self.architecture = header, architecture_of(header)

    def __call__(self, name: str, default: Any = _MISSING) -> Any:
        key = f"{self.architecture}.{name}"
        value = self.header.metadata.get(key, 0)
        if value == 0:  # how writers say that something does not apply
            if default is _MISSING:
                raise GgufError(self.header.path, f"its header gives no {key}")
            return default
        if not isinstance(value, (int, float) if name.endswith(_FRACTIONS) else int) or not 0 < value < math.inf:
            raise GgufError(self.header.path, f"{key} cannot be {value!r:.80}")
        return value

    def size(self, tensor: str, dimension: int) -> int:
        if tensor not in self.header.tensors or len(self.header.tensors[tensor].shape) < 2:
            raise GgufError(self.header.path, f"it lacks the matrix {tensor!r}")
        return self.header.tensors[tensor].shape[dimension]


def architecture_of(header: Header) -> str:
    architecture = header.metadata.get("general.architecture")
    if not isinstance(architecture, str) or architecture not in ARCHITECTURES:
        raise GgufError(header.path, f"its architecture is {architecture!r:.80}, not {', '.join(ARCHITECTURES)}")
    return architecture


def config_of(header: Header) -> Any:
    keys = _Keys(header)
    model_type, table = ARCHITECTURES[keys.architecture]
    layers, _, width, heads = map(keys, _REQUIRED)
    keys.size(f"blk.{layers - 1}.attn_q.weight", 0)  # before a damaged count builds millions of layers
    if layers > len(header.tensors):
        raise GgufError(header.path, f"it has too few tensors for {layers} layers")
    stated = {name: keys(key, None) for key, name in _TABLES[table].items() if isinstance(name, str)}
    fields = GGUF_CONFIG_DEFAULTS_MAPPING.get(table, {}) | {name: value for name, value in stated.items() if value}
    fields.pop("rope_theta", None)
    fields |= {
        "vocab_size": keys.size("token_embd.weight", 0),
        "num_key_value_heads": keys("attention.head_count_kv", heads),
        "head_dim": keys("attention.key_length", fields.get("head_dim", width // heads)),
        "rms_norm_eps": keys("attention.layer_norm_rms_epsilon"),
        "tie_word_embeddings": "output.weight" not in header.tensors,
    }
    _check_heads(keys, heads, fields["num_key_value_heads"], fields["head_dim"])
    fields["rope_parameters"] = _rope(keys, fields["head_dim"])
    if model_type in ("llama", "qwen3"):
        fields["attention_bias"] = "blk.0.attn_q.bias" in header.tensors
    if keys("expert_count", None):
        model_type = "mixtral" if model_type == "llama" else model_type
        fields |= _experts(keys)
    if keys.architecture in _LAYERS_OF_27B:
        fields |= _gemma(keys, fields)
    return transformers.AutoConfig.for_model(model_type, **fields, **_special_tokens(header, fields["vocab_size"]))


def _check_heads(keys: _Keys, heads: int, shared_heads: int, head_size: int) -> None:
    path = keys.header.path
    if heads % shared_heads or head_size % 2 or heads * head_size != keys.size("blk.0.attn_q.weight", 0):
        raise GgufError(
            path, f"{heads} heads of size {head_size}, with {shared_heads} for keys, do not fit its tensors"
        )
    if (rotated := keys("rope.dimension_count", head_size)) != head_size:
        raise GgufError(path, f"it rotates {rotated} of each head's {head_size} dimensions, and we can only rotate all")


def _special_tokens(header: Header, vocabulary: int) -> dict[str, int | None]:
    ids = {}
    for key, name in _TABLES["tokenizer"].items():
        ids[name] = value = header.metadata.get(f"tokenizer.{key}")
        if value is not None and not (isinstance(value, int) and 0 <= value < vocabulary):
            raise GgufError(header.path, f"tokenizer.{key} is {value!r:.80}, outside its {vocabulary} tokens")
    return ids


def _experts(keys: _Keys) -> dict[str, Any]:
    count, used = keys("expert_count"), keys("expert_used_count")
    if used > count:
        raise GgufError(keys.header.path, f"it uses {used} of its {count} experts")
    fields = {"num_experts_per_tok": used}
    if keys.architecture == "llama":
        return fields | {"num_local_experts": count}
    if keys.architecture == "qwen2moe":
        fields["shared_expert_intermediate_size"] = keys.size("blk.0.ffn_up_shexp.weight", 0)
    return fields | {"moe_intermediate_size": keys.size("blk.0.ffn_up_exps.weight", 1)}


def _gemma(keys: _Keys, fields: dict[str, Any]) -> dict[str, Any]:
    # Files do not hold the scale of the scores, and only the 27B models differ from the usual one.
    is_27b = fields["num_hidden_layers"] == _LAYERS_OF_27B[keys.architecture]
    scalar = fields["hidden_size"] // fields["num_attention_heads"] if is_27b else fields["head_dim"]
    if keys.architecture == "gemma2":
        return {
            "query_pre_attn_scalar": scalar,
            "attn_logit_softcapping": float(keys("attn_logit_softcapping", 50)),
            "final_logit_softcapping": float(keys("final_logit_softcapping", 30)),
            "attn_implementation": "eager",  # SDPA would leave out the cap
        }
    sliding = {"rope_type": "default", "rope_theta": keys("rope.freq_base_swa", 10000.0)}
    return {
        "query_pre_attn_scalar": scalar,
        "final_logit_softcapping": keys("final_logit_softcapping", None),
        "sliding_window": keys("attention.sliding_window"),
        "sliding_window_pattern": keys("attention.sliding_window_pattern", 6),
        "rope_parameters": {"full_attention": fields["rope_parameters"], "sliding_attention": sliding},
    }


def _rope(keys: _Keys, head_size: int) -> dict[str, Any]:
    header, base = keys.header, {"rope_theta": keys("rope.freq_base", 10000.0)}
    kind = header.metadata.get(f"{keys.architecture}.rope.scaling.type", "linear")
    factor = keys("rope.scaling.factor", keys("rope.scale_linear", 1.0))
    is_scaled = kind != "none" and factor != 1
    if kind not in ("none", "linear", "yarn") or is_scaled and ROPE_FACTORS in header.tensors:
        raise GgufError(header.path, f"its scaling of positions, {kind!r:.80}, is unknown or does not fit its tensors")
    if ROPE_FACTORS in header.tensors:
        return _rope_with_factors(keys, base, head_size)
    if not is_scaled:
        return base | {"rope_type": "default"}
    if kind == "linear":
        return base | {"rope_type": "linear", "factor": factor}
    return base | {
        "rope_type": "yarn",
        "factor": factor,
        "original_max_position_embeddings": keys("rope.scaling.original_context_length", keys("context_length")),
        "beta_fast": keys("rope.scaling.yarn_beta_fast", 32.0),
        "beta_slow": keys("rope.scaling.yarn_beta_slow", 1.0),
        "attention_factor": keys("rope.scaling.yarn_attn_factor", None),
    }


def _rope_with_factors(keys: _Keys, base: dict[str, Any], head_size: int) -> dict[str, Any]:
    """The file holds a divisor for each frequency, in place of the parameters that gave them."""
    stored = keys.header.tensors[ROPE_FACTORS]
    is_whole = (stored.format, stored.shape) == ("f32", (head_size // 2,))
    factors = torch.tensor(stored.data.view(np.float32)) if is_whole else torch.zeros(1)
    if not (factors.isfinite() & (factors > 0)).all():
        raise GgufError(keys.header.path, f"{ROPE_FACTORS!r} is not {head_size // 2} positive float32 numbers")
    llama3 = base | {"rope_type": "llama3", "factor": factors.max().item(), "original_max_position_embeddings": 8192}
    llama3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    trial = transformers.LlamaConfig(head_dim=head_size, max_position_embeddings=1 << 17, rope_parameters=dict(llama3))
    frequencies = base["rope_theta"] ** -(torch.arange(0, head_size, 2) / head_size) / factors
    if torch.allclose(ROPE_INIT_FUNCTIONS["llama3"](trial)[0], frequencies, rtol=1e-5, atol=0):
        return llama3
    # This type can state any divisors, but reads the positions on the host in every step.
    listed = {"short_factor": factors.tolist(), "long_factor": factors.tolist(), "attention_factor": 1.0, "factor": 1.0}
    return base | listed | {"rope_type": "longrope", "original_max_position_embeddings": keys("context_length")}
