"""Prints the problems that a system find-db is made from.

    python benchmarks/tuning_problems.py | torch-ocl db build - --exhaustive

They are seeded random draws from the sizes that networks use, and no benchmark's own. Any first part of the list is
itself a fair sample, so a build may stop early.
"""

import argparse
import math
import random

import torch

from torch_ocl import conv, gemm

CHANNELS = (16, 24, 32, 48, 64, 64, 96, 128, 128, 192, 256, 256, 384, 512, 512, 768, 1024, 2048)
WIDTHS = (64, 128, 256, 384, 512, 640, 768, 1024, 1280, 1536, 2048, 2560, 3072, 4096, 5120, 8192)
SIDES = (6, 7, 8, 10, 13, 14, 16, 20, 26, 28, 32, 38, 48, 56, 64, 80, 104, 112, 128)


def convolution(draw: random.Random, dtype: torch.dtype) -> tuple[str, int, int]:
    """A key, its floating-point operations, and the elements of its operands."""
    form = draw.choices(["pointwise", "square", "depthwise", "stem", "grouped"], [36, 36, 18, 5, 5])[0]
    channels, side, groups = draw.choice(CHANNELS), draw.choice(SIDES), 1
    filters = draw.choice([count for count in CHANNELS if channels / 6 <= count <= 6 * channels])
    taps, stride = 1 if form == "pointwise" else draw.choice([3] * 7 + [5]), draw.choice([1] * 5 + [2])
    if form == "depthwise":
        groups, filters, taps = channels, channels, draw.choice([3, 3, 5, 7])
    elif form == "stem":
        channels, filters, side = 3, draw.choice([16, 32, 64, 96]), draw.choice([160, 192, 256, 288])
        taps, stride = draw.choice([(3, 1), (3, 2), (7, 2), (4, 4)])
    elif form == "grouped":
        groups, filters, taps = max(2, channels // draw.choice([4, 8, 16])), channels, 3
        groups = math.gcd(groups, channels)
    problem = conv.Problem(
        (draw.choice([1, 2, 4, 6, 12, 24, 24, 48, 48, 96]), channels, side, side),
        (filters, channels // groups, taps, taps),
        stride=stride,
        padding=taps // 2 * (taps % 2),
        groups=groups,
        dtype=dtype,
        channels_last=draw.random() < 0.4,
        direction=draw.choice(["forward", "backward_data", "backward_weights"]),
    )
    return problem.geometry.key, problem.flops, math.prod(problem.input) + math.prod(problem.output)


def product(draw: random.Random, dtype: torch.dtype) -> tuple[str, int, int]:
    tokens = draw.choice([1, 8, 48, 200, 400, 768, 1536, 3072, 6144, 12288])
    batch, m, n, k = 1, tokens, draw.choice(WIDTHS), draw.choice(WIDTHS)
    a_along_k, b_along_k = draw.choice([(True, True), (True, False), (False, False)])
    if not a_along_k:  # a weight's gradient
        m, k = k, max(m, 48)
    if draw.random() < 0.25:
        batch, m, n, k = draw.choice([12, 16, 48, 96]), *(draw.choice(WIDTHS[:6]) for _ in range(3))
    problem = gemm.Problem(batch, m, n, k, dtype, a_along_k, b_along_k, is_ready=dtype.itemsize == 2)
    return problem.key, 2 * batch * m * n * k, batch * (m * k + n * k + m * n)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=800)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gflop", type=float, default=40, help="the most work in one problem; try 1 for a CPU")
    parser.add_argument("--dtypes", default="float32,float16")
    parser.add_argument("--products", type=float, default=0.2, help="the share of matrix products")
    arguments = parser.parse_args()
    draw, dtypes = random.Random(arguments.seed), [getattr(torch, name) for name in arguments.dtypes.split(",")]
    most_elements = 1e7 * math.sqrt(arguments.gflop)
    keys: dict[str, None] = {}
    while len(keys) < arguments.count:
        kind, dtype = product if draw.random() < arguments.products else convolution, draw.choice(dtypes)
        key, flops, elements = kind(draw, dtype)
        while flops > 1e9 * arguments.gflop or not most_elements / 200 < elements < most_elements:
            key, flops, elements = kind(draw, dtype)
        keys[key] = None
    print(*keys, sep="\n")


if __name__ == "__main__":
    main()
