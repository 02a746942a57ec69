"""Linear layers with packed weights, beside the peer's 16-bit layer on the decoded weights.

"1 row" cycles through more weights than a cache holds, and its traffic is their packed bytes. After the table come
its share of our copy's bandwidth, and every layer's speed over our own 16-bit layer's.

With --sweep [FORMAT ...], it times the tilings of the GPU's kernel for few rows instead.
"""

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import gguf
import numpy as np
import torch
import torch.nn.functional as F
from harness import Case, Workload, main, random, seconds_per_call

IS_GPU = torch.cuda.is_available()
DTYPE, DENSE = (torch.bfloat16, "bf16") if IS_GPU else (torch.float16, "fp16")
FORMATS = ("q8_0", "q4_0", "q4_k", "q6_k")
OTHER_FORMATS = ("q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q5_k", "iq4_nl", "iq4_xs", "mxfp4")
UP, DOWN, SQUARE = (14336, 4096), (4096, 14336), (4096, 4096)  # Llama 3 8B's
UNCACHED_BYTES = 256 << 20
DISTINCT_ROWS = 509


def weight_bytes(format: str, shape: tuple[int, int]) -> int:
    if format == DENSE:
        return 2 * math.prod(shape)
    weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format.upper()]]
    return math.prod(shape) // weights * size


def random_rows(format: str, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Blocks and their values. Blocks are drawn until enough have values of an ordinary size."""
    kind = gguf.GGMLQuantizationType[format.upper()]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    generator = np.random.default_rng(0)
    blocks = generator.integers(256, size=(1 << 15, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        values = gguf.dequantize(blocks, kind)
    largest = np.abs(values).max(1)
    chosen = generator.choice(np.flatnonzero((largest > 0.01) & (largest < 2)), (DISTINCT_ROWS, columns // weights))
    return torch.from_numpy(blocks[chosen]).flatten(1), torch.from_numpy(values[chosen]).flatten(1)


def layers(format: str, rows: int, shape: tuple[int, int], count: int, device: str, exact: bool) -> Callable[[], Any]:
    blocks, values = random_rows("q8_0" if format == DENSE else format, shape[1])
    x, order = random(rows, shape[1], device=device, dtype=DTYPE, exact=exact), torch.arange(shape[0]) % DISTINCT_ROWS
    order = order.to(device)
    if device == "ocl" and format != DENSE:
        from torch_ocl import quant

        packed = [quant.PackedWeight(blocks.to(device)[order], format, shape) for _ in range(count)]
        return lambda: [quant.linear(x, weight) for weight in packed][0]
    dense = [values.to(device, x.dtype)[order] for _ in range(1 if exact else count)]
    return lambda: [F.linear(x, weight) for weight in dense][0]


def captured(run: Callable[[], Any]) -> Callable[[], None]:
    """So that Python's time does not count."""
    run()
    with torch.ocl.graph(graph := torch.ocl.Graph()):
        run()
    return graph.replay


def layer(format: str, rows: int, shape: tuple[int, int], **limits: Any) -> Case:
    is_thin = rows <= 16
    count = -(-UNCACHED_BYTES // weight_bytes(format, shape)) if is_thin else 1

    def prepare(device: str, exact: bool) -> Workload:
        run = layers(format, rows, shape, count, device, exact)
        return Workload(captured(run) if device == "ocl" else run, run)

    group = f"{rows} row{'s' * (rows > 1)}, {shape[0]} x {shape[1]}{', no PTX' * bool(limits)}"
    work = {"traffic": count * weight_bytes(format, shape)} if is_thin else {"flops": 2 * rows * math.prod(shape)}
    return Case(f"{format} x {count}", prepare, group, 1e-2, limits=limits, **work)


def copy() -> Case:
    def prepare(device: str, exact: bool) -> Workload:
        source = random(UNCACHED_BYTES // 4, device=device)
        target = torch.empty_like(source)
        return Workload(lambda: target.copy_(source))

    return Case("", prepare, "copy", traffic=2 * UNCACHED_BYTES)


def cases() -> Iterator[Case]:
    yield copy()
    yield from (layer(format, 1, UP) for format in (DENSE, *FORMATS, *OTHER_FORMATS))
    if IS_GPU:
        yield from (layer(format, 1, shape) for shape in (DOWN, SQUARE) for format in (DENSE, *FORMATS))
        yield from (layer(format, 1, UP, ptx=0) for format in FORMATS)
    for rows in (4, 16, 64, 2048) if IS_GPU else (4, 16, 128):
        yield from (layer(format, rows, UP) for format in (DENSE, "q4_0", "q4_k", "q6_k"))


def print_shares(rows: list[dict[str, Any]]) -> None:
    def seconds(row: dict[str, Any]) -> float:
        return row["ocl"]["seconds"] / int(row["name"].split()[-1])

    copies = [row["traffic"] / row["ocl"]["seconds"] for row in rows if row["group"] == "copy"]
    dense = {row["group"]: seconds(row) for row in rows if row["name"].startswith(DENSE)}
    for row in (row for row in rows if row["name"]):
        line = f"{row['group']} {row['name'].split()[0]}: {seconds(row) * 1e6:.1f} us"
        if copies and row["traffic"]:
            line += f", {row['traffic'] / row['ocl']['seconds'] / copies[0]:.0%} of the copy's bandwidth"
        if row["group"] in dense:
            line += f", {dense[row['group']] / seconds(row):.2f} of our {DENSE} layer's speed"
        print(line)


def sweep(formats: list[str]) -> None:
    from torch_ocl.gemm.packed import find_format, thin
    from torch_ocl.runtime.native import core

    room = torch.ocl.get_device_properties().local_memory - 64
    teams = [(32, 2), (32, 4), (64, 1), (64, 2), (128, 1), (128, 2)]
    tilings = [thin.Tiling(*team, *rest) for team, *rest in itertools.product(teams, (2, 4, 8), (False, True))]
    for format, shape in itertools.product(formats, (UP, DOWN, SQUARE)):
        size = weight_bytes(format, shape)
        count = -(-UNCACHED_BYTES // size)
        run = layers(format, 1, shape, count, "ocl", exact=False)
        rates = {"default": count * size / seconds_per_call(captured(run), "ocl")}
        for tiling in (tiling for tiling in tilings if 16 * tiling.local_words(find_format(format), 1) <= room):
            with mock.patch.object(thin, "choose_tiling", return_value=tiling):
                core.clear_routes()
                rates[str(tiling)] = count * size / seconds_per_call(captured(run), "ocl")
        core.clear_routes()
        print(f"{format}, {shape[0]} x {shape[1]}: the default reads {rates['default'] / 1e12:.3g} TB/s")
        for name in sorted(rates, key=rates.__getitem__, reverse=True)[:10]:
            print(f"  {rates[name] / 1e12:.3g}  {name}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--sweep"]:
        sweep(sys.argv[2:] or list(FORMATS))
    else:
        print_shares(main(list(cases())))
