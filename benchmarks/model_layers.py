"""Layers drawn at random from real models, which are built from their configs on the meta device.

Nothing is downloaded, and no device is needed. As a script, it prints the list that `immediate.py --list` reads.
"""

import argparse
import functools
import itertools
import json
import math
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torch_ocl import conv, gemm
from torch_ocl.conv.geometry import ROLES
from torch_ocl.tuning.problem import Tunable, parse

BATCHES = (1, 2, 4, 8, 16, 24, 32, 64)
TIMM_MODELS, TORCHVISION_MODELS = 48, 16
LINEAR_SHARE = 0.15
LEAST_FLOPS, MOST_ELEMENTS = 1e7, 2.5e8

Run = Callable[[], object]  # builds a model, and calls it on one sample


class Convolution(NamedTuple):
    input: tuple[int, ...]
    weight: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    transposed: bool
    output_padding: tuple[int, ...]
    groups: int

    def problems(self, batch: int, dtype: torch.dtype, channels_last: bool) -> list[Tunable]:
        given = self._asdict() | {"input": (batch * self.input[0], *self.input[1:]), "dtype": dtype}
        given["channels_last"] = channels_last and len(self.input) > 3
        return [conv.Problem(**given, direction=direction).geometry.as_solved() for direction in ROLES]


class Linear(NamedTuple):
    rows: int
    inputs: int
    outputs: int

    def problems(self, batch: int, dtype: torch.dtype, channels_last: bool) -> list[Tunable]:
        m, k, n = batch * self.rows, self.inputs, self.outputs
        is_ready = dtype.itemsize == 2 and k % 8 == n % 8 == 0
        forms = (m, n, k, dtype, True, True), (m, k, n, dtype, True, False), (n, k, m, dtype, False, False)
        return [gemm.Problem(1, *form, is_ready=is_ready) for form in forms]


class Drawn(NamedTuple):
    family: str
    model: str
    problems: list[Tunable]  # the forward pass and both gradients


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.layers: dict[Convolution | Linear, None] = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.convolution.default:
            settings = (tuple(value) if isinstance(value, list) else value for value in args[3:])
            self.layers[Convolution(tuple(args[0].shape), tuple(args[1].shape), *settings)] = None
        elif op in (torch.ops.aten.addmm.default, torch.ops.aten.mm.default):
            self.layers[Linear(*args[-2].shape, args[-1].shape[1])] = None
        return op(*args, **kwargs or {})


def _call(build: Callable[[], torch.nn.Module], *sizes: int, **others: Callable[[], object]) -> Run:
    return lambda: build().eval()(torch.empty(1, *sizes), **{name: make() for name, make in others.items()})


def _timm(draw: random.Random) -> Iterator[tuple[str, str, Run]]:
    import timm

    def run(name: str) -> None:
        model = timm.create_model(name, pretrained=False).eval()
        model(torch.empty(1, *model.default_cfg["input_size"]))

    modules = [module for module in timm.list_modules() if timm.list_models(module=module)]
    for module in draw.sample(modules, TIMM_MODELS):  # one of each architecture, or its many sizes would prevail
        name = draw.choice(timm.list_models(module=module))
        yield "timm", name, functools.partial(run, name)


def _torchvision(draw: random.Random) -> Iterator[tuple[str, str, Run]]:
    from torchvision import models

    for name in draw.sample(models.list_models(models, exclude="regnet*"), TORCHVISION_MODELS):
        side = 299 if name == "inception_v3" else 224
        yield "images", name, _call(functools.partial(models.get_model, name), 3, side, side)
    for name in models.list_models(models.segmentation):
        yield "images", name, _call(functools.partial(models.get_model, name, weights_backbone=None), 3, 520, 520)
    for name in models.list_models(models.video, exclude=["swin3d_[sb]", "mvit_v1_b"]):
        side = 112 if name.endswith("18") else 224
        yield "video", name, _call(functools.partial(models.get_model, name), 3, 16, side, side)


def _transformers(draw: random.Random) -> Iterator[tuple[str, str, Run]]:
    import transformers

    def build(name: str, part: str) -> torch.nn.Module:
        kind = getattr(transformers, name)
        return kind(kind.config_class()).get_submodule(part)

    for family, name, part, sizes in (
        ("audio", "Wav2Vec2Model", "", [80_000]),
        ("audio", "Wav2Vec2ConformerModel", "", [48_000]),
        ("audio", "SEWModel", "", [64_000]),
        ("audio", "WhisperModel", "encoder", [80, 3000]),
        ("audio", "ASTModel", "", [1024, 128]),
        ("audio", "DacModel", "encoder", [1, 16_384]),
        ("audio", "DacModel", "decoder", [1024, 32]),
        ("audio", "SpeechT5HifiGan", "", [100, 80]),
        ("video", "TimesformerModel", "", [8, 3, 224, 224]),
        ("video", "VivitModel", "", [32, 3, 224, 224]),
    ):
        yield family, f"{name} {part}".strip(), _call(functools.partial(build, name, part), *sizes)


def _diffusers(draw: random.Random) -> Iterator[tuple[str, str, Run]]:
    import diffusers

    def vae() -> torch.nn.Module:
        blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
        return diffusers.AutoencoderKL(**blocks, block_out_channels=(128, 256, 512, 512), layers_per_block=2)

    step = {"timestep": lambda: torch.empty(1)}
    text = {"encoder_hidden_states": lambda: torch.empty(1, 77, 1280)}
    yield "generative", "AutoencoderKL", _call(vae, 3, 256, 256)
    yield "generative", "AutoencoderTiny", _call(diffusers.AutoencoderTiny, 3, 512, 512)
    yield "generative", "UNet2DModel", _call(diffusers.UNet2DModel, 3, 64, 64, **step)
    yield "generative", "UNet2DConditionModel", _call(diffusers.UNet2DConditionModel, 4, 64, 64, **step, **text)
    yield "generative", "AutoencoderKLCogVideoX", _call(diffusers.AutoencoderKLCogVideoX, 3, 9, 128, 128)
    yield "generative", "AutoencoderKLWan", _call(diffusers.AutoencoderKLWan, 3, 5, 128, 128)
    yield "audio", "AutoencoderOobleck", _call(diffusers.AutoencoderOobleck, 2, 65_536)


def _models(draw: random.Random) -> Iterator[tuple[str, str, Run]]:
    for library in (_timm, _torchvision, _transformers, _diffusers):
        try:
            yield from library(random.Random(draw.random()))
        except ImportError as error:
            print(f"no layers from {library.__name__[1:]}: {error}", file=sys.stderr)


def _layers_of(name: str, run: Run) -> list[Convolution | Linear]:
    """A model that needs real values stops there, and gives its layers so far."""
    with torch.device("meta"), torch.no_grad(), warnings.catch_warnings(action="ignore"), _Recorder() as recorder:
        try:
            run()
        except Exception as error:
            print(f"{name} stopped after {len(recorder.layers)} layers: {error!r:.80}", file=sys.stderr)
    return list(recorder.layers)


def drawn(seed: int, most_flops: float) -> Iterator[Drawn]:
    """Distinct layers, each in a random batch size, dtype and layout. The families take turns while they last."""
    draw = random.Random(seed)
    families: dict[str, dict[Convolution | Linear, str]] = {}
    for family, name, run in _models(draw):
        families.setdefault(family, {}).update(dict.fromkeys(_layers_of(name, run), name))

    def of_family(family: str) -> Iterator[Drawn]:
        convolutions = [layer for layer in families[family] if isinstance(layer, Convolution)]
        linears = [layer for layer in families[family] if isinstance(layer, Linear)]
        layers = convolutions + draw.sample(linears, min(len(linears), int(LINEAR_SHARE * len(convolutions))))
        for layer in draw.sample(layers, len(layers)):
            dtype, channels_last = (
                draw.choice([torch.float32] * 2 + [torch.float16, torch.bfloat16]),
                draw.random() < 0.4,
            )
            sized = (layer.problems(batch, dtype, channels_last) for batch in BATCHES)
            if usable := [problems for problems in sized if _is_of_a_fair_size(problems[0], most_flops)]:
                yield Drawn(family, families[family][layer], draw.choice(usable))

    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*map(of_family, families))))


def _is_of_a_fair_size(problem: Tunable, most_flops: float) -> bool:
    flops = problem.flops if isinstance(problem, conv.geometry.Geometry) else 2 * problem.m * problem.n * problem.k
    elements = sum(math.prod(tensor.sizes) for tensor in problem.scratch().tensors)
    return LEAST_FLOPS <= flops <= most_flops and elements <= MOST_ELEMENTS


def read(path: Path) -> Iterator[Drawn]:
    for line in path.read_text(encoding="utf-8").splitlines():
        family, model, *keys = json.loads(line)
        yield Drawn(family, model, [parse(key)[0] for key in keys])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gflop", type=float, default=200, help="the most work in one problem; try 0.5 for a CPU")
    parser.add_argument("--seed", type=int, default=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    arguments = parser.parse_args()
    for layer in drawn(arguments.seed, 1e9 * arguments.gflop):
        print(json.dumps([layer.family, layer.model, *(problem.key for problem in layer.problems)]))


if __name__ == "__main__":
    main()
