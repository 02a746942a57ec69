"""Whole models under `torch.compile(mode="reduce-overhead")` on both sides. Needs torchvision, transformers, diffusers.

A training step is the compiled forward and backward passes, and fused AdamW. Its checked result is a sample of the
gradients, or the loss where gradients cannot be compared: no two devices draw dropout alike, and bf16's rounding swamps
those of an untrained ResNet-50.
"""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from harness import Case, Workload, main, synchronize
from models import Model, bert, gpt2, vision
from torch.overrides import TorchFunctionMode

Prepare = Callable[[str, bool], Workload]
Compiler = Callable[[Any], Any]
POOL = 1_000_003

replayed: Compiler = functools.partial(torch.compile, mode="reduce-overhead")


class QuickDraws(TorchFunctionMode):
    """Repeats a pool of random numbers in each large weight, since the CPU draws them slowly."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        weight = args[0] if args else kwargs.get("tensor")
        if not function.__name__.endswith(("normal_", "uniform_")) or weight.numel() <= POOL:
            return function(*args, **kwargs)
        rows = weight.detach().flatten(1)
        part = rows[: -(-POOL // rows.shape[1])]
        function(part, *args[1:], **kwargs) if args else function(**kwargs | {"tensor": part})
        pool = part.flatten()[:POOL].clone()
        for chunk in rows.view(-1).split(POOL):
            chunk.copy_(pool[: len(chunk)])
        return weight


def built(build: Callable[[], torch.nn.Module], device: str, dtype: torch.dtype, exact: bool) -> Any:
    torch.compiler.reset()
    with QuickDraws():
        network = build().to(dtype)
    return network.to(device, torch.float64 if exact else dtype)


def llama() -> torch.nn.Module:
    """Llama-3.2-1B's shape."""
    import transformers

    layers = {"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8}
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 128256}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**layers, **sizes, tie_word_embeddings=True))


def unet() -> torch.nn.Module:
    """Stable Diffusion 1.5's shape."""
    import diffusers

    return diffusers.UNet2DConditionModel(cross_attention_dim=768)


def warmed(run: Callable[[], Any], device: str, exact: bool) -> None:
    """The first call compiles, and the next ones record."""
    for call in range(0 if exact else 3):
        start = time.perf_counter()
        run()
        synchronize(device)
        if call == 0:
            print(f"{device}'s first call took {time.perf_counter() - start:.1f} s", flush=True)


def training(model: Model, autocast: bool = False, checks_loss: bool = False, compiler: Compiler = replayed) -> Prepare:
    def prepare(device: str, exact: bool) -> Workload:
        layout = torch.channels_last if autocast and not model.tokens else torch.contiguous_format
        network = built(model.build, device, torch.float32, exact).to(memory_format=layout)
        inputs, labels = model.inputs(device, torch.float64 if exact else torch.float32, layout)
        optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)
        loss_of = functools.partial(model.loss, network)
        loss_of = loss_of if exact else compiler(loss_of)

        def backward() -> torch.Tensor:
            optimizer.zero_grad()
            torch.compiler.cudagraph_mark_step_begin()
            with torch.autocast(device, torch.bfloat16, enabled=autocast and not exact):
                loss = loss_of(inputs, labels)
            loss.backward()
            return loss

        def step() -> None:
            backward()
            optimizer.step()

        def row_by_row() -> torch.Tensor:
            """A whole batch's float64 activations would not fit."""
            losses = []
            for row in inputs.split(1):
                losses.append(loss_of(row, row) / len(inputs))
                losses[-1].backward()
            return torch.stack(losses).sum()

        def result() -> torch.Tensor:
            loss = row_by_row() if exact and model.tokens else backward()
            return loss if checks_loss else torch.cat([weight.grad.flatten()[::97] for weight in network.parameters()])

        warmed(backward, device, exact)
        return Workload(step, result)

    return prepare


def inference(
    build: Callable[[], torch.nn.Module], dtype: torch.dtype, *shapes: tuple[int, ...], compiler: Compiler = replayed
) -> Prepare:
    def prepare(device: str, exact: bool) -> Workload:
        network = built(build, device, dtype, exact).eval()
        inputs = [torch.randn(shape).to(dtype).to(device, torch.float64 if exact else dtype) for shape in shapes]
        network = network if exact else compiler(network)

        @torch.no_grad()
        def run() -> torch.Tensor:
            output = network(*inputs)
            return getattr(output, "sample", output)

        warmed(run, device, exact)
        return Workload(run)

    return prepare


def generation(device: str, exact: bool) -> Workload:
    """Random weights leave near ties between tokens, so the checked result is the first compiled step's scores."""
    network = built(llama, device, torch.bfloat16, exact).eval()
    prompt = torch.randint(30000, (1, 16)).to(device)
    options = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False, "pad_token_id": 0}
    options |= {"attention_mask": torch.ones_like(prompt), "cache_implementation": None if exact else "static"}
    run = functools.partial(network.generate, prompt, **options)
    warmed(run, device, exact)
    return Workload(
        run, lambda: run(sequence_bias=[[[1], 1e4]], output_logits=True, return_dict_in_generate=True).logits[1]
    )


def cases(compiler: Compiler = replayed) -> Iterator[Case]:
    train, infer = (functools.partial(prepare, compiler=compiler) for prepare in (training, inference))
    case = functools.partial(Case, replays=True)
    language = Model(gpt2, 8, 1024)
    yield case("GPT-2 step", train(language, autocast=True, checks_loss=True), "bf16", 1e-2)
    yield case("GPT-2 step", train(language, checks_loss=True), "fp32", 1e-2)
    yield case("Llama-1B step", train(Model(llama, 4, 1024), autocast=True), "bf16")
    yield case("ResNet-50 step", train(Model(vision("resnet50"), 64), autocast=True, checks_loss=True), "bf16", 1e-2)
    yield case("ResNet-18 step", train(Model(vision("resnet18"), 8, shape=(3, 64, 64))), "fp32")
    yield case("UNet", infer(unet, torch.float16, (2, 4, 64, 64), (2,), (2, 77, 768)), "fp16")
    yield case("Llama-1B generate", generation, "bf16")
    yield case("ViT-B/16 step", train(Model(vision("vit_b_16"), 64), autocast=True), "bf16")
    yield case("BERT-base step", train(Model(bert, 16, 512), autocast=True, checks_loss=True), "bf16", 1e-2)
    yield case("ResNet-50 inference", infer(vision("resnet50"), torch.float16, (64, 3, 224, 224)), "fp16")
    yield case("ResNet-18 step", train(Model(vision("resnet18"), 8)), "cpu-sized", 1e-2)
    yield case("GPT-2 step", train(Model(gpt2, 2, 128), checks_loss=True), "cpu-sized", 1e-2)


if __name__ == "__main__":
    main(list(cases()))
