"""Whole models, built from their configs with random weights. Needs torchvision and transformers.

A training step is forward, backward and the optimizer. Its checked result is the gradients of a smaller batch, without
dropout, which no two devices draw alike.
"""

import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from harness import Case, Workload, main


@dataclass
class Model:
    build: Callable[[], torch.nn.Module]
    batch: int
    tokens: int = 0  # or 0 for a model of pictures
    uses_sgd: bool = False
    shape: tuple[int, ...] = (3, 224, 224)  # of a picture, a sound or a clip

    def inputs(self, device: str, dtype: torch.dtype, layout: torch.memory_format) -> tuple[torch.Tensor, torch.Tensor]:
        if self.tokens:
            ids = torch.randint(30000, (self.batch, self.tokens)).to(device)
            return ids, ids
        pictures = torch.randn(self.batch, *self.shape).to(device, dtype, memory_format=layout)
        return pictures, torch.randint(1000, (self.batch,)).to(device)

    def loss(self, network: torch.nn.Module, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return network(inputs, labels=labels).loss if self.tokens else F.cross_entropy(network(inputs), labels)


def fresh(build: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    return copy.deepcopy(_built(build))


@functools.cache
def _built(build: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    with torch.random.fork_rng(devices=[]):  # so that the inputs do not depend on whether it was cached
        torch.manual_seed(1)
        return build()


def vision(name: str) -> Callable[[], torch.nn.Module]:
    def build() -> torch.nn.Module:
        import torchvision

        network = torchvision.models.get_model(name)
        if name.startswith("vit"):  # its head starts at zero, which would make most gradients zero
            torch.nn.init.normal_(network.heads.head.weight, std=0.02)
        return network

    return build


def gpt2() -> torch.nn.Module:
    import transformers

    return transformers.GPT2LMHeadModel(transformers.GPT2Config())


def bert() -> torch.nn.Module:
    import transformers

    return transformers.BertForMaskedLM(transformers.BertConfig())


def training(model: Model, autocast: bool = False) -> Callable[[str, bool], Workload]:
    def prepare(device: str, exact: bool) -> Workload:
        dtype = torch.float64 if exact else torch.float32
        is_channels_last = autocast and not model.tokens and len(model.shape) == 3
        layout = torch.channels_last if is_channels_last else torch.contiguous_format
        network: Any = fresh(model.build).to(device, dtype).to(memory_format=layout)
        if exact and model.tokens and hasattr(network.config, "num_local_experts"):
            network.set_experts_implementation("eager")  # the grouped product has no float64
        inputs, labels = model.inputs(device, dtype, layout)
        if model.uses_sgd:
            optimizer: torch.optim.Optimizer = torch.optim.SGD(network.parameters(), 1e-3, momentum=0.9, fused=True)
        else:
            optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)

        def backward(count: int) -> None:
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=autocast and not exact):
                loss = model.loss(network, inputs[:count], labels[:count])
            loss.backward()

        def step() -> None:
            backward(model.batch)
            optimizer.step()

        def gradients() -> torch.Tensor:
            for module in network.modules():
                # cuDNN's recurrent layers have a gradient only in training.
                module.training = isinstance(module, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d | torch.nn.RNNBase)
            backward(max(model.batch // 4, 2))
            network.train()
            return torch.cat([weight.grad.flatten() for weight in network.parameters() if weight.grad is not None])

        return Workload(step, gradients)

    return prepare


def inference(model: Model) -> Callable[[str, bool], Workload]:
    def prepare(device: str, exact: bool) -> Workload:
        dtype = torch.float64 if exact else torch.float32
        network = fresh(model.build).to(device, dtype).eval()
        inputs, _ = model.inputs(device, dtype, torch.contiguous_format)
        return Workload(torch.no_grad()(lambda: network(inputs).logits if model.tokens else network(inputs)))

    return prepare


def generation(device: str, exact: bool) -> Workload:
    network: Any = fresh(gpt2).to(device, torch.float64 if exact else torch.float32).eval()
    prompt = torch.randint(30000, (1, 16)).to(device)
    options = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False, "pad_token_id": 50256}
    return Workload(lambda: network.generate(prompt, attention_mask=torch.ones_like(prompt), **options))


def cases() -> Iterator[Case]:
    resnet, language = Model(vision("resnet50"), 64, uses_sgd=True), Model(gpt2, 8, 1024)
    yield Case("ResNet-50 inference", inference(resnet), "fp32")
    yield Case("ViT-B/16 step", training(Model(vision("vit_b_16"), 64)), "fp32")
    yield Case("BERT-base step", training(Model(bert, 16, 512)), "fp32")
    yield Case("GPT-2 generate, 32 tokens", generation, "fp32")
    for name, model in (("GPT-2", language), ("ResNet-50", resnet)):
        yield Case(f"{name} step", training(model), "fp32")
        yield Case(f"{name} step", training(model, autocast=True), "bf16")
        yield Case(f"{name} step", training(model), "high beside TF32", precision="high")
        yield Case(f"{name} step", training(model), "no matrix units", limits={"matrix_units": "none", "ptx": 0})
    for batch in (16, 160):
        yield Case(f"ResNet-50, batch {batch}", training(Model(resnet.build, batch, uses_sgd=True)), "scaling")
    for name, model in (
        ("ResNet-18", Model(vision("resnet18"), 8, uses_sgd=True)),
        ("MobileNetV3", Model(vision("mobilenet_v3_large"), 8, uses_sgd=True)),
        ("GPT-2", Model(gpt2, 2, 128)),
    ):
        yield Case(f"{name} inference", inference(model), "cpu-sized")
        yield Case(f"{name} step", training(model), "cpu-sized")


if __name__ == "__main__":
    main(list(cases()))
