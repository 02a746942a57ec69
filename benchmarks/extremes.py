"""Work at the far end of its range: very long sorts and scans, float64, long attention, and reading one number."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from attention import Shape, attention
from harness import Case, main
from matmul import product
from sweep_cases import N, both, forward, r


def cases() -> Iterator[Case]:
    keys, flat = r(N << 19), r(N << 21)
    for op in (
        forward("sort, one row", lambda x: x.sort().values, keys),
        forward("sort, logits", lambda x: x.sort().values, r(N * 2, 128256)),
        forward("unique", torch.unique, keys.below(N << 17)),
        forward("cumsum", lambda x: x.cumsum(0), flat.positive),
        forward("nonzero", torch.nonzero, flat.mask),
    ):
        yield op.case("long rows", is_backward=False)
    size = 2048 if torch.cuda.is_available() else 512
    yield product("float64", f"{size} square", size, size, size, dtype=torch.float64, tolerance=1e-14)
    yield attention(
        "attention", "causal, long", Shape(1, N // 2 or 1, N // 2 or 1, 4 * size, 128, True), torch.bfloat16
    )
    window = both("a filter as large as its input", F.conv2d, r(24, N * 16, 7, 7), r(N * 128, N * 16, 7, 7).fixed)
    yield window.case("convolution", is_backward=True)
    yield forward("(x + 1).item()", lambda x: (x + 1).item(), r()).case("latency", is_backward=False)


if __name__ == "__main__":
    main(list(cases()))
