"""Matrix products: squares at each precision level, and the layers of transformers, forward and backward."""

from collections.abc import Iterator
from typing import Any

import torch
from harness import Case, Workload, main, random

# Tokens, inputs and outputs of linear layers.
LAYERS = {
    "GPT-2 qkv": (8192, 768, 2304),
    "GPT-2 mlp": (8192, 3072, 768),
    "GPT-2 head": (8192, 768, 50257),
    "BERT attention": (4096, 768, 768),
    "BERT mlp": (4096, 768, 3072),
    "ViT mlp": (12608, 768, 3072),
    "Llama attention": (2048, 4096, 4096),
    "Llama mlp": (2048, 4096, 11008),
}


def product(group: str, name: str, m: int, n: int, k: int, layout: str = "nn", **options: Any) -> Case:
    """`layout` has a "t" for each operand that is stored transposed."""
    dtype = options.pop("dtype", torch.float32)

    def prepare(device: str, exact: bool) -> Workload:
        def operand(rows: int, columns: int, stored: str) -> torch.Tensor:
            sizes = (columns, rows) if stored == "t" else (rows, columns)
            values = random(*sizes, device=device, dtype=dtype, exact=exact)
            return values.T if stored == "t" else values

        a, b = operand(m, k, layout[0]), operand(k, n, layout[1])
        return Workload(lambda: a @ b)

    return Case(name, prepare, group, flops=2 * m * n * k, **({"tolerance": 3e-6} | options))


def cases() -> Iterator[Case]:
    for size in (1024, 2048):
        yield product("small square", f"{size}", size, size, size)
    square = (4096, 4096, 4096)
    yield product("4096 square", "highest", *square)
    yield product("4096 square", "high", *square, precision="high", peer_is_strict=True, tolerance=1e-5)
    yield product("4096 square", "default, beside TF32", *square, precision="default", tolerance=4e-3)
    yield product("4096 square", "bf16", *square, dtype=torch.bfloat16, tolerance=4e-3)
    yield product("4096 square", "highest, limited to mma", *square, limits={"matrix_units": "mma"})
    yield product("4096 square", "highest, portable back end", *square, limits={"matrix_units": "none"})
    for group, options in (("fp32 layers", {}), ("bf16 layers", {"dtype": torch.bfloat16, "tolerance": 4e-3})):
        for name, (tokens, inputs, outputs) in LAYERS.items():
            yield product(group, f"{name} forward", tokens, outputs, inputs, "nt", **options)
            yield product(group, f"{name} input gradient", tokens, inputs, outputs, "nn", **options)
            yield product(group, f"{name} weight gradient", outputs, inputs, tokens, "tn", **options)


if __name__ == "__main__":
    main(list(cases()))
