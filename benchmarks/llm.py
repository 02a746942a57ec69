"""Llama-3-8B's shape in Q4_K_M, and Flux's in Q4_0, with random weights that are made on the device.

generate  compiled `generate` at batch 1, beside the peer's, compiled, in bf16
prompt    2,048 tokens at once, beside our own bf16 with the same values
context   peak memory with 4,096 tokens, on a modest card with 8 GB
qlora     the same for an AdamW step of rank-16 adapters on 512 tokens, with recomputed layers; needs peft
flux      the same for one step of a picture of 1024 x 1024; needs diffusers

Each side has its own process. A part's sides get ready together, and are timed in turn. A job that does not fit the
modest card is tried again at smaller sizes.
"""

import argparse
import contextlib
import functools
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from harness import seconds_per_call, synchronize
from random_blocks import llama, q4_k_m, random_blocks

MODEST = "memory=8000000000,largest_buffer=2147483648,work_group=256,local_memory=32768,fp64=0,matrix_units=none,ptx=0"
READY = "ready"
TOLERANCE = 0.1  # between two orders of rounding to bf16, through 32 random layers


@dataclass
class Job:
    run: Callable[[], torch.Tensor]  # its result must be finite
    tokens: int
    error: Callable[[], float] | None = None


def filled(model: Any, format_of: Callable[[str], str]) -> Any:
    """Puts a model from the meta device on ours, with packed matrices."""
    from torch_ocl import quant

    for name, module in list(model.named_modules()):
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding):
            format, shape, dtype = format_of(name), module.weight.shape, module.weight.dtype
            weight = quant.PackedWeight(random_blocks(format, *shape, "ocl"), format, shape)
            if isinstance(module, torch.nn.Embedding):
                model.set_submodule(name, quant.PackedEmbedding(weight, dtype))
            else:
                bias = None if module.bias is None else torch.zeros_like(module.bias, device="ocl")
                model.set_submodule(name, quant.PackedLinear(weight, bias, dtype))
        else:
            for role, norm in module.named_parameters(recurse=False):
                setattr(module, role, torch.nn.Parameter(torch.ones_like(norm, device="ocl")))
    return model.eval().requires_grad_(False)


def packed_llama(small: bool) -> Any:
    model = llama("small" if small else "llama-3-8b", torch.bfloat16, "meta")
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).to("ocl")
    return filled(model, functools.partial(q4_k_m, layers=model.config.num_hidden_layers))


def text(model: Any, length: int) -> torch.Tensor:
    return torch.randint(3, model.config.vocab_size, (1, length), device="cpu").to(model.device)


def generating(model: Any, prompt: torch.Tensor, tokens: int, **options: Any) -> Callable[..., Any]:
    options |= {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False, "pad_token_id": 0}
    return functools.partial(model.generate, prompt, attention_mask=torch.ones_like(prompt), **options)


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    actual, expected = actual.cpu().double(), expected.cpu().double()
    return ((actual - expected).norm() / expected.norm()).item()


def generate(device: str, small: bool) -> Job:
    """The error is that of the first compiled step's scores, beside the eager model's for the same tokens."""
    model = (
        packed_llama(small) if device == "ocl" else llama("small" if small else "llama-3-8b", torch.bfloat16, device)
    )
    tokens = 8 if small else 128
    run = generating(model, text(model, 16), tokens, cache_implementation="static")

    def error() -> float:
        output = run(output_logits=True, return_dict_in_generate=True)
        return relative_error(output.logits[1], model(output.sequences[:, :17]).logits[:, -1])

    return Job(run, tokens, error)


def prompt(is_packed: bool, small: bool) -> Job:
    """The error is that of the expanded model's scores, beside the packed one's."""
    from torch_ocl import quant

    model = packed_llama(small)
    tokens = text(model, 32 if small else 2048)

    def run() -> torch.Tensor:
        return model(tokens, logits_to_keep=1).logits

    if is_packed:
        return Job(run, tokens.numel())
    scores = run()
    quant.dequantize_(model)
    return Job(run, tokens.numel(), lambda: relative_error(run(), scores))


def context(share: float, small: bool) -> Job:
    model, length = packed_llama(small), int(share * (32 if small else 4096))
    run = generating(model, text(model, length - 4), 4, output_logits=True, return_dict_in_generate=True)
    return Job(lambda: run().logits[-1], length)


def qlora(share: float, small: bool) -> Job:
    import peft

    model = packed_llama(small)
    model.gradient_checkpointing_enable()
    model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-4, fused=True)
    tokens = text(model, int(share * (32 if small else 512)))

    @torch.enable_grad()
    def step() -> torch.Tensor:
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return Job(step, tokens.numel())


def flux(share: float, small: bool) -> Job:
    import diffusers

    sizes = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 1} if small else {}
    with torch.device("meta"):
        model = diffusers.FluxTransformer2DModel(**sizes).bfloat16()
    model = filled(model, lambda _: "q4_0")
    patches, words = int(share * (32 if small else 4096)), 8 if small else 512
    shapes = (1, patches, 64), (1, words, 4096), (1, 768), (1,), (patches, 3), (words, 3)
    inputs = [torch.rand(shape, dtype=torch.bfloat16, device="ocl") for shape in shapes]
    return Job(lambda: model(*inputs).sample, patches + words)


def warmed(make: Callable[[], Job], device: str, calls: int) -> tuple[Job, dict[str, Any]]:
    torch.manual_seed(0)
    job, start = make(), time.perf_counter()
    if not job.run().float().isfinite().all():
        raise ArithmeticError("the result is not finite")
    row = {"tokens": job.tokens, "first_seconds": time.perf_counter() - start}
    for _ in range(calls - 1):
        job.run()
    synchronize(device)
    return job, row


def largest_that_fits(make: Callable[[float], Job]) -> tuple[Job, dict[str, Any]]:
    for share in (1, 3 / 4, 1 / 2, 1 / 4, 1 / 8):
        try:
            torch.ocl.reset_peak_memory_stats()
            return warmed(functools.partial(make, share), "ocl", 1)
        except torch.OutOfMemoryError as error:
            print(f"{share:.0%} of the tokens do not fit: {error}", file=sys.stderr)
        gc.collect()
        torch.ocl.empty_cache()
    sys.exit("Nothing fits.")


@torch.no_grad()
def serve(part: str, side: str, file: Path, small: bool, profiles: bool) -> None:
    device = side.split()[0]
    with contextlib.ExitStack() as stack:
        if part in LIMITED:
            os.environ["PYTORCH_OCL_LIMITS"] = MODEST
        if device == "ocl":
            import torch_ocl  # never in the peer's process

            stack.enter_context(torch_ocl.fallback.forbid())
        if part in LIMITED:
            job, row = largest_that_fits(functools.partial(LIMITED[part], small=small))
        elif part == "generate":
            job, row = warmed(lambda: generate(device, small), device, 2)
        else:
            job, row = warmed(lambda: prompt("bf16" not in side, small), device, 1)
        print(READY, flush=True)
        input()
        row["seconds"] = seconds_per_call(job.run, device)
        if device != "cpu":
            module = torch.get_device_module(device)
            row |= {"peak_bytes": module.max_memory_allocated(), "reserved_bytes": module.max_memory_reserved()}
            row["hardware"] = module.get_device_name()
        if job.error:
            row["error"] = job.error()
        file.write_text(json.dumps(row))
        if profiles and device == "ocl":
            with torch_ocl.profile() as profile:
                job.run()
            print(f"{part}, {side}\n{profile}\n", file=sys.stderr)


def measure(part: str, sides: list[str]) -> list[dict[str, Any]]:
    """A side that fails gives no row."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, *sys.argv, "--side", part]
        processes = [stack.enter_context(subprocess.Popen([*command, side, folder], **pipes)) for side in sides]
        for process in [process for process in processes if f"{READY}\n" in process.stdout]:
            process.communicate("your turn\n")
        files = {side: Path(folder) / side for side in sides}
        return [{"part": part, "side": s} | json.loads(file.read_text()) for s, file in files.items() if file.exists()]


def describe(row: dict[str, Any]) -> str:
    words = [f"{row['tokens']} tokens in {row['seconds']:.4g} s", f"{row['tokens'] / row['seconds']:.4g} a second"]
    words.append(f"first call {row['first_seconds']:.1f} s")
    if "peak_bytes" in row:
        words.append(f"peak {row['peak_bytes'] / 1e9:.2f} GB, {row['reserved_bytes'] / 1e9:.2f} reserved")
    if "error" in row:
        words.append(f"error {row['error']:.1e}")
    return f"{row['part']}, {row['side']} on {row.get('hardware', 'the CPU')}: {'; '.join(words)}"


LIMITED = {job.__name__: job for job in (context, qlora, flux)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="by default, all")
    parser.add_argument("--peer", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the script on a CPU")
    parser.add_argument("--json", type=Path, help="also write the rows here")
    parser.add_argument("--profile", action="store_true", help="print where our time goes")
    parser.add_argument("--side", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        part, side, folder = options.side
        serve(part, side, Path(folder) / side, options.small, options.profile)
        return
    parts = {"generate": ["ocl packed", f"{options.peer} bf16"], "prompt": ["ocl packed", "ocl bf16"]}
    parts |= {name: ["ocl limited"] for name in LIMITED}
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"{unknown.pop()} is not one of {', '.join(parts)}")
    report, failed = [], []
    for part in options.parts or parts:
        report += (rows := measure(part, parts[part]))
        print(*map(describe, rows), sep="\n", flush=True)
        if len(rows) == 2:
            print(f"{part}: speed ratio {rows[1]['seconds'] / rows[0]['seconds']:.2f}", flush=True)
        if len(rows) < len(parts[part]) or not all(row.get("error", 0) < TOLERANCE for row in rows):
            failed.append(part)
        if options.json:
            options.json.write_text(json.dumps(report, indent=1) + "\n")
    sys.exit(f"Failed or wrong: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
