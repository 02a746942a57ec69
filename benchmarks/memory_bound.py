"""The cost of one small call, and kernels that only move memory.

A kernel's traffic is the least that it could have: each large tensor read once and each large result written once.
Batch norm must read its input twice, since a channel does not fit a cache.
"""

import math
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from harness import Case, Workload, main, random

SCALE = 1 if torch.cuda.is_available() else 16  # smaller beside a CPU
IMAGES, TOKENS, LOGITS = (64 // SCALE, 256, 56, 56), (32768 // SCALE, 1024), (2048 // SCALE, 50257)
PARAMETERS = [(2048 // SCALE, 1024)] * 32

Shape = tuple[int, ...]
Function = Callable[..., torch.Tensor]


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.layer_norm(x, weight.shape, weight, bias)


def batch_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.batch_norm(x, None, None, weight, bias, training=True)


def max_pool(x: torch.Tensor) -> torch.Tensor:
    return F.max_pool2d(x, 3, 2, 1, return_indices=True)[0]


def op(name: str, function: Function, shapes: list[Shape], passes: float, dtype: torch.dtype, backward: bool) -> Case:
    """`passes` is the traffic, in sizes of the first operand."""
    if passes:  # the same bytes in every dtype, and enough that no cache holds them and no call waits for the host
        shapes = [(shape[0] * 8 // dtype.itemsize, *shape[1:]) if len(shape) > 1 else shape for shape in shapes]

    def prepare(device: str, exact: bool) -> Workload:
        operands = [random(*shape, device=device, dtype=dtype, exact=exact) for shape in shapes]
        if not backward:
            return Workload(lambda: function(*operands))
        result = function(*(operand.requires_grad_() for operand in operands))
        seed = random(*result.shape, device=device, dtype=dtype, exact=exact)
        return Workload(lambda: torch.autograd.grad(result, operands, seed, retain_graph=True)[0])

    group, tolerance = ("fp32", 1e-5) if dtype == torch.float32 else ("bf16", 4e-3)
    traffic = passes * math.prod(shapes[0]) * dtype.itemsize
    return Case(name + " backward" * backward, prepare, group if passes else "small", tolerance, traffic=traffic)


def optimizer(kind: Callable[..., torch.optim.Optimizer], passes: int, **options: float) -> Case:
    def prepare(device: str, exact: bool) -> Workload:
        parameters = [random(*shape, device=device, exact=exact).requires_grad_() for shape in PARAMETERS]
        for parameter in parameters:
            parameter.grad = random(*parameter.shape, device=device, exact=exact)
        step = kind(parameters, lr=0.1, fused=True, **options).step
        return Workload(step, lambda: step() or parameters[-1])

    return Case(f"{kind.__name__} step", prepare, "fp32", 1e-5, traffic=4 * passes * sum(map(math.prod, PARAMETERS)))


def cases() -> Iterator[Case]:
    yield op("a * b", torch.mul, [(16, 16)] * 2, 0, torch.float32, False)
    yield op("view", lambda x: x.view(256), [(16, 16)], 0, torch.float32, False)
    # The last two numbers are the passes forward and backward.
    large: list[tuple[str, Function, list[Shape], float, float]] = [
        ("copy", torch.clone, [IMAGES], 2, 0),
        ("a * b", torch.mul, [IMAGES] * 2, 3, 0),
        ("gelu", F.gelu, [IMAGES], 2, 3),
        ("transposing copy", lambda x: x.contiguous(memory_format=torch.channels_last), [IMAGES], 2, 0),
        ("sum of rows", lambda x: x.sum(1), [TOKENS], 1, 0),
        ("sum of columns", lambda x: x.sum(0), [TOKENS], 1, 0),
        ("softmax", lambda x: x.softmax(1), [TOKENS], 2, 3),
        ("log_softmax, 50257 wide", lambda x: x.log_softmax(1), [LOGITS], 2, 3),
        ("layer norm", layer_norm, [TOKENS, TOKENS[1:], TOKENS[1:]], 2, 3),
        ("batch norm", batch_norm, [IMAGES, IMAGES[1:2], IMAGES[1:2]], 3, 5),
        ("average pool", lambda x: F.avg_pool2d(x, 2), [IMAGES], 1.25, 1.25),
    ]
    for dtype in (torch.float32, torch.bfloat16):
        pooled = 1 + (1 + 8 / dtype.itemsize) / 4  # with its int64 indices
        for name, function, shapes, *both in [*large, ("max pool", max_pool, [IMAGES], pooled, pooled)]:
            yield from (op(name, function, shapes, count, dtype, bool(at)) for at, count in enumerate(both) if count)
    yield optimizer(torch.optim.SGD, 5, momentum=0.9)
    yield optimizer(torch.optim.AdamW, 7)


if __name__ == "__main__":
    main(list(cases()))
