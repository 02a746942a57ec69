"""Loads a GGUF file: its time and host memory, and with --llama-bench its speed on the CPU beside llama.cpp's.

In place of a file, a name such as llama-3-8b writes one of that shape in Q4_K_M, with random weights. Needs Linux.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import gguf
import torch
from random_blocks import LLAMAS, llama, q4_k_m, random_blocks
from tokenizers.pre_tokenizers import ByteLevel

import torch_ocl
from torch_ocl import quant

PROMPT, TOKENS, REPEATS = 128, 32, 3


def write_random(shape: str, path: Path) -> None:
    model = llama(shape, torch.float32, "meta")
    config, writer = model.config, gguf.GGUFWriter(path, "llama", use_temp_file=True)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    tokens, merges = sorted(ByteLevel.alphabet()), []
    for index in range(config.vocab_size - 256):
        merges.append(f"{tokens[index // 256]} {tokens[index % 256]}")
        tokens.append(merges[-1].replace(" ", ""))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(tokens)
    writer.add_token_merges(merges)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        stored = names.get_name(name, (".weight",))
        if weight.ndim == 1:
            writer.add_tensor(stored, torch.ones(weight.shape).numpy())
        else:
            format = q4_k_m(name.removesuffix(".weight"), config.num_hidden_layers)
            blocks = random_blocks(format, *weight.shape, "cpu").numpy()
            writer.add_tensor(stored, blocks, raw_dtype=gguf.GGMLQuantizationType[format.upper()])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def host_bytes() -> int:
    """All that the process holds, less mapped files and, where the device is the CPU, its tensors."""
    held = sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", Path("/proc/self/status").read_text()))) << 10
    return held if torch.ocl.get_device_properties().is_gpu else held - torch.ocl.memory_allocated()


def load(path: Path, dtype: torch.dtype) -> Any:
    samples, is_done = [host_bytes()], threading.Event()

    def sample() -> None:
        while not is_done.wait(0.005):
            samples.append(host_bytes())

    threading.Thread(target=sample, daemon=True).start()
    start = time.perf_counter()
    model, _ = quant.load_gguf(path, dtype=dtype)
    torch.ocl.synchronize()
    is_done.set()
    print(f"{path.stat().st_size / 1e9:.2f} GB loaded in {time.perf_counter() - start:.1f} s", end="; ")
    print(f"host memory {samples[0] / 1e9:.2f} GB before, and at most {max(samples) / 1e9:.2f}")
    return model


@torch.no_grad()
def our_rates(model: Any) -> tuple[float, float]:
    """Tokens a second in a prompt, and in compiled `generate` from a prompt of one."""
    prompt = torch.randint(model.config.vocab_size, (1, PROMPT)).to("ocl")
    options = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False, "cache_implementation": "static"}
    start = time.perf_counter()
    model(prompt, logits_to_keep=1).logits.cpu()
    middle = time.perf_counter()
    model.generate(prompt[:, :1], attention_mask=torch.ones_like(prompt[:, :1]), **options).cpu()
    return PROMPT / (middle - start), TOKENS / (time.perf_counter() - middle)


def their_rates(program: Path, path: Path) -> tuple[float, ...]:
    threads = torch.ocl.get_device_properties().compute_units
    command = [program, "-m", path, *f"-p {PROMPT} -n {TOKENS} -t {threads} -r 1 -ngl 0 -o json".split()]
    return tuple(row["avg_ts"] for row in json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL)))


def compare(model: Any, program: Path, path: Path) -> None:
    for _ in range(2):  # builds kernels, compiles and records
        our_rates(model)
    print(f"{torch.ocl.get_device_name()}; load average {os.getloadavg()[0]:.1f} before timing")
    rounds = [(*our_rates(model), *their_rates(program, path)) for _ in range(REPEATS)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, ours, theirs in zip(("prompt", "generation"), medians[:2], medians[2:], strict=True):
        print(f"{name}: {ours:.3g} tokens a second, beside llama.cpp's {theirs:.3g}; ratio {ours / theirs:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help=f"a file, or one of {', '.join(LLAMAS)}")
    parser.add_argument("--llama-bench", type=Path, help="that program of llama.cpp")
    parser.add_argument("--dtype", choices=["float16", "bfloat16", "float32"], default="float16")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, torch_ocl.fallback.forbid():
        path = Path(options.model)
        if options.model in LLAMAS:
            path = Path(folder) / f"{options.model}.gguf"
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
                apart.submit(write_random, options.model, path).result()
        model = load(path, getattr(torch, options.dtype))
        if options.llama_bench:
            compare(model, options.llama_bench, path)


if __name__ == "__main__":
    main()
