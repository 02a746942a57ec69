"""Random but valid quantised weights, made on the device, and the shapes of Llama models to put them in."""

from typing import Any

import torch

LLAMAS = {  # width, hidden width, layers, heads, heads for keys, vocabulary
    "llama-3-8b": (4096, 14336, 32, 32, 8, 128256),
    "llama-3.2-1b": (2048, 8192, 16, 32, 8, 128256),
    "small": (256, 512, 2, 4, 2, 512),
}
# Weights and bytes in a block; the deviation of its values with scale 1; the offset and share of each float16 scale.
_FORMATS = {
    "q4_0": (32, 18, 4.6, {0: 1.0}),
    "q4_k": (256, 144, 258, {0: 1.0, 2: 7.5}),
    "q6_k": (256, 210, 1366, {208: 1.0}),
}


def llama(name: str, dtype: torch.dtype, device: str) -> Any:
    import transformers

    width, hidden, layers, heads, shared_heads, vocabulary = LLAMAS[name]
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=shared_heads,
        vocab_size=vocabulary,
        max_position_embeddings=8192,
        rope_parameters={"rope_type": "default", "rope_theta": 5e5},
    )
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def q4_k_m(name: str, layers: int) -> str:
    """The format that llama.cpp's Q4_K_M gives this module of a Llama."""
    if name.endswith(("v_proj", "down_proj")):
        layer, eighth = int(name.split(".")[2]), layers // 8
        return "q6_k" if layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2 else "q4_k"
    return "q6_k" if name == "lm_head" else "q4_k"


def random_blocks(format: str, rows: int, columns: int, device: str) -> torch.Tensor:
    """The weights have mean 0, and keep their input's variance."""
    weights, size, deviation, shares = _FORMATS[format]
    blocks = torch.randint(256, (rows, columns // weights, size), dtype=torch.uint8, device=device)
    signs = torch.randint(2, (rows, columns // weights, 1), device=device) * 2.0 - 1
    for offset, share in shares.items():
        blocks[..., offset : offset + 2] = (signs * (share / deviation / columns**0.5)).half().view(torch.uint8)
    return blocks.flatten(1)
