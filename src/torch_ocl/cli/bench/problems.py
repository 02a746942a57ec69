"""What `devices --bench` times. Each problem comes in several sizes, since devices differ a thousandfold."""

from typing import NamedTuple


class Size(NamedTuple):
    label: str
    problem: str  # as the find-db writes it
    flops: int


class Case(NamedTuple):
    dtype: str
    sizes: list[Size]  # smallest first


def _product(dtype: str, m: int, side: int) -> Size:
    layout = f"a_along_k=1 b_along_k=1 is_ready={int(dtype != 'float32')}"
    problem = f"gemm batch=1 m={m} n={side} k={side} dtype={dtype} {layout}"
    return Size(f"{m}x{side}x{side}", problem, 2 * m * side * side)


def _convolution(dtype: str, batch: int) -> Size:
    images = f"{batch}x128x28x28"
    problem = (
        f"conv input={images} weight=128x128x3x3 output={images} stride=1x1 padding=1x1 dilation=1x1 groups=1 "
        f"dtype={dtype} channels_last=0 direction=forward"
    )
    return Size(f"{images}, 3x3", problem, 2 * batch * 128 * 28 * 28 * 128 * 9)


def _attention(dtype: str, heads: int) -> Size:
    problem = (
        f"attention dtype={dtype} batch=1 heads={heads} key_heads={heads} queries=1024 keys=1024 head_size=64 "
        "value_size=64 is_causal=0 has_bias=0 role=forward"
    )
    return Size(f"{heads}x1024x64", problem, 4 * heads * 1024 * 1024 * 64)


CASES = [
    *(
        Case(dtype, [_product(dtype, side, side) for side in (256, 512, 1024, 2048, 4096)])
        for dtype in ("float32", "float16", "bfloat16")
    ),
    Case("float16", [_product("float16", 1, side) for side in (1024, 8192)]),
    *(Case(dtype, [_convolution(dtype, batch) for batch in (1, 8, 64)]) for dtype in ("float32", "float16")),
    *(Case(dtype, [_attention(dtype, heads) for heads in (1, 16, 256)]) for dtype in ("float32", "float16")),
]
