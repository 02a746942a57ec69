"""A GGUF file's tokenizer, which transformers converts, and the tokens that end an answer."""

from typing import Any

import transformers

from torch_ocl.quant.gguf_files.header import GgufError, Header

# A file names one end token, but chat models stop on others too, which llama.cpp knows by their text.
_ENDS = frozenset({"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>"})


def tokenizer_of(header: Header, config: Any) -> Any:
    tokens = header.metadata.get("tokenizer.ggml.tokens")
    if not isinstance(tokens, list) or not 0 < len(tokens) <= config.vocab_size:
        raise GgufError(header.path, f"it has no vocabulary for its {config.vocab_size} embeddings")
    try:
        return transformers.PreTrainedTokenizerFast(
            gguf_file=header.path.name,
            name_or_path=str(header.path.parent),
            model_max_length=config.max_position_embeddings,
            model_input_names=["input_ids", "attention_mask"],
        )
    except Exception as error:  # the tokenizers library raises no narrower type
        raise GgufError(header.path, f"its tokenizer is damaged or unknown: {error!r:.300}") from error


def end_tokens(header: Header) -> list[int]:
    stated = [header.metadata.get(f"tokenizer.ggml.{name}_token_id") for name in ("eos", "eot", "eom")]
    named = [index for index, token in enumerate(header.metadata["tokenizer.ggml.tokens"]) if token in _ENDS]
    return list(dict.fromkeys(index for index in (*stated, *named) if isinstance(index, int)))
