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
FORMATS = ("q8_0", "q4_0", "q4_k", "q6_k", "nf4", "nf4_nested")
OTHER_FORMATS = ("q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q5_k", "iq4_nl", "iq4_xs", "mxfp4")
UP, DOWN, SQUARE = (14336, 4096), (4096, 14336), (4096, 4096)  # Llama 3 8B's
LARGE = (28672, 8192)  # Llama 3 70B's, which alone is larger than a cache
UNCACHED_BYTES = 256 << 20
DISTINCT_ROWS = 509
NF4_SCALE_BYTES = {"nf4": 4, "nf4_nested": 1}  # for 64 weights


def weight_bytes(format: str, shape: tuple[int, int]) -> int:
    if format == DENSE:
        return 2 * math.prod(shape)
    if format in NF4_SCALE_BYTES:
        return math.prod(shape) // 64 * (32 + NF4_SCALE_BYTES[format])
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


def nf4_rows(columns: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Bytes, each block's scale in 255ths, and their values. The codes are quantiles of the normal distribution."""
    below, above = (torch.special.ndtri(torch.linspace(0.5, 0.9677083, count)) for count in (8, 9))
    table, generator = torch.cat([-below.flip(0), above[1:]]) / above[-1], torch.Generator().manual_seed(0)
    pairs, scales = (torch.randint(256, (DISTINCT_ROWS, columns // size), generator=generator) for size in (2, 64))
    values = table[torch.stack([pairs >> 4, pairs & 15], -1).flatten(1)] * scales.repeat_interleave(64, 1) / 255
    return pairs.byte(), scales.byte(), values


def nf4_sides(format: str, scales: torch.Tensor) -> tuple[list[torch.Tensor], list[int]]:
    if format == "nf4":
        return [scales / 255], [2]
    outer, code = torch.ones(-(-scales.numel() // 256)), torch.linspace(0, 1, 256)
    return [scales, *(side.to(scales.device) for side in (outer, code, torch.zeros(())))], [2]


def layers(format: str, rows: int, shape: tuple[int, int], count: int, device: str, exact: bool) -> Callable[[], Any]:
    if is_nf4 := format in NF4_SCALE_BYTES:
        blocks, scales, values = nf4_rows(shape[1])
    else:
        blocks, values = random_rows("q8_0" if format == DENSE else format, shape[1])
    x, order = random(rows, shape[1], device=device, dtype=DTYPE, exact=exact), torch.arange(shape[0]) % DISTINCT_ROWS
    order = order.to(device)
    if device == "ocl" and format != DENSE:
        from torch_ocl import quant

        sides = [nf4_sides(format, scales.to(device)[order]) if is_nf4 else () for _ in range(count)]
        packed = [quant.PackedWeight(blocks.to(device)[order], format, shape, *own) for own in sides]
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
        yield from (layer(format, 1, shape) for shape in (LARGE, DOWN, SQUARE) for format in (DENSE, *FORMATS))
        yield from (layer(format, 1, LARGE, ptx=0) for format in FORMATS)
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
    tilings = [thin.Tiling(*team, rows) for team in teams for rows in (2, 4, 8)]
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
