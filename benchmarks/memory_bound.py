"""The cost of one small call, and kernels that only move memory."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from harness import Case, Workload, main, random

IMAGES, TOKENS = (64, 256, 56, 56), (32768, 1024)


def op(group: str, name: str, function: Callable[..., torch.Tensor], *shapes: tuple[int, ...]) -> Case:
    def prepare(device: str, exact: bool) -> Workload:
        operands = [random(*shape, device=device, exact=exact) for shape in shapes]
        return Workload(lambda: function(*operands))

    return Case(name, prepare, group, tolerance=1e-5)


def cases() -> Iterator[Case]:
    yield op("small", "a * b", torch.mul, (16, 16), (16, 16))
    yield op("small", "view", lambda x: x.view(256), (16, 16))
    yield op("large", "copy", torch.clone, IMAGES)
    yield op("large", "a * b", torch.mul, IMAGES, IMAGES)
    yield op("large", "gelu", F.gelu, IMAGES)
    yield op("large", "transposing copy", lambda x: x.contiguous(memory_format=torch.channels_last), IMAGES)
    yield op("large", "sum of rows", lambda x: x.sum(1), TOKENS)
    yield op("large", "sum of columns", lambda x: x.sum(0), TOKENS)
    yield op("large", "softmax", lambda x: x.softmax(1), TOKENS)
    yield op("large", "log_softmax, 50257 wide", lambda x: x.log_softmax(1), (2048, 50257))
    yield op("large", "layer norm", lambda x, w: F.layer_norm(x, w.shape, w, w), TOKENS, TOKENS[1:])
    yield op("large", "batch norm", lambda x, w: F.batch_norm(x, None, None, w, w, True), IMAGES, IMAGES[1:2])
    yield op("large", "max pool", lambda x: F.max_pool2d(x, 3, 2, 1), IMAGES)


if __name__ == "__main__":
    main(list(cases()))
