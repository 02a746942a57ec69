"""Loads language models from GGUF files. Only the modules inside import gguf and transformers."""

import os
from pathlib import Path
from typing import Any

import torch


def load_gguf(
    path: str | os.PathLike[str],
    device: torch.device | str = "ocl",
    dtype: torch.dtype | None = None,
    progress: bool = True,
) -> tuple[Any, Any]:
    """A transformers model, whose quantised weights stay packed, and its tokenizer.

    `dtype` is that of the activations and of the weights that are not quantised. It is float16 by default, and
    bfloat16 for Gemma, whose activations outgrow float16. A file that cannot be loaded raises `ValueError`.
    """
    try:
        from torch_ocl.quant.gguf_files import loading
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f'load_gguf needs {error.name}: pip install "torch-ocl[llm]"') from error
    if dtype not in (None, torch.float16, torch.bfloat16, torch.float32):
        raise TypeError(f"dtype must be torch.float16, torch.bfloat16 or torch.float32, not {dtype!r}")
    return loading.load(Path(path).expanduser(), torch.device(device), dtype, progress)
