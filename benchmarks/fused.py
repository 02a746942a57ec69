"""Fused kernels that memory bounds, under `torch.compile` on both sides. Traffic is the least that each could have."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from harness import Case, Workload, main, random

ROWS = 1 << 16 if torch.cuda.is_available() else 1 << 11


def rotary(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def batch_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.batch_norm(x.permute(0, 3, 1, 2), None, None, weight, bias, training=True).relu()


def fused(name: str, function: Callable[..., Any], dtype: torch.dtype, passes: float, *shapes: tuple[int, ...]) -> Case:
    """`passes` counts reads and writes of a tensor as large as the first."""

    def prepare(device: str, exact: bool) -> Workload:
        torch.compiler.reset()
        inputs = [random(*shape, device=device, dtype=dtype, exact=exact) for shape in shapes]
        run = function if exact else torch.compile(function)
        return Workload(lambda: run(*inputs))

    traffic = passes * torch.Size(shapes[0]).numel() * dtype.itemsize
    return Case(name, prepare, str(dtype).removeprefix("torch."), max(torch.finfo(dtype).eps, 1e-5), traffic=traffic)


def cases() -> Iterator[Case]:
    matrix, row, heads = (ROWS, 2048), (2048,), (ROWS // 1024, 1024, 32, 64)
    for dtype in (torch.float32, torch.bfloat16):
        yield fused("copy", torch.clone, dtype, 2, matrix)
        yield fused("gated SiLU", lambda gate, up: F.silu(gate) * up, dtype, 3, matrix, matrix)
        yield fused("bias and GELU", lambda x, bias: F.gelu(x + bias, approximate="tanh"), dtype, 2, matrix, row)
        yield fused("transposed sum", lambda x, y: x + y.T, dtype, 3, matrix, matrix[::-1])
        yield fused("rotary embedding", rotary, dtype, 2, heads, (1024, 1, 64), (1024, 1, 64))
        yield fused("sum, layer norm", lambda x, y, w: F.layer_norm(x + y, row, w, w), dtype, 3, matrix, matrix, row)
        yield fused("scaled softmax", lambda x: (x / 8).softmax(-1), dtype, 2, matrix)
        yield fused("log_softmax, 50257 wide", lambda x: x.log_softmax(-1), dtype, 2, (ROWS // 16, 50257))
        yield fused("products summed down columns", lambda x, y: (x * y).sum(0), dtype, 2, matrix, matrix)
        yield fused("batch norm and ReLU", batch_norm, dtype, 3, (ROWS // 128, 32, 32, 256), (256,), (256,))


if __name__ == "__main__":
    main(list(cases()))
