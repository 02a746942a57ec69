"""Recurrent layers, and batches of tiny products. A step is the forward and backward pass."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
from harness import Case, Workload, main, random
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

SCALE = 1 if torch.cuda.is_available() else 4  # shorter sequences and fewer matrices beside a CPU
PACKINGS = 64  # sets of lengths that a packed case goes through


def network(
    name: str, make: Callable[[], nn.RNNBase], steps: int, batch: int, trains: bool = True, is_packed: bool = False
) -> Case:
    def prepare(device: str, exact: bool) -> Workload:
        module = make().to(device, torch.float64 if exact else torch.float32)
        x = random(steps, batch, module.input_size, device=device, exact=exact).requires_grad_(trains)
        lengths = torch.randint(steps // 4, steps + 1, (PACKINGS, batch)).sort(descending=True).values
        turns = itertools.cycle(lengths)

        def run(own: torch.Tensor | None = None) -> torch.Tensor:
            with torch.set_grad_enabled(trains):
                out = module(pack_padded_sequence(x, next(turns) if own is None else own) if is_packed else x)[0]
            out = out.data if isinstance(out, PackedSequence) else out
            return torch.autograd.grad(out.square().sum(), [x, *module.parameters()])[2] if trains else out

        return Workload(run, partial(run, lengths[0]))

    return Case(f"{name}, {steps} x {batch}", prepare, "step" if trains else "inference", 1e-3 if trains else 1e-4)


def products(count: int, m: int, n: int, k: int, is_transposed: bool = False) -> Case:
    def prepare(device: str, exact: bool) -> Workload:
        a, b = (random(count, *sizes, device=device, exact=exact) for sizes in ((m, k), (n, k)))
        return Workload(partial(torch.bmm, a, b.mT if is_transposed else b.view(count, k, n)))

    name = f"{count} of {m} x {k} by {k} x {n}{', transposed' * is_transposed}"
    return Case(name, prepare, "tiny", 1e-6, traffic=4 * count * (m * k + k * n + m * n))


def cases() -> Iterator[Case]:
    steps = 128 // SCALE
    lstm = partial(nn.LSTM, 512, 512, 2)
    yield network("LSTM 2 x 512", lstm, steps, 64)
    yield network("LSTM 2 x 512, packed", lstm, steps, 64, is_packed=True)
    yield network("LSTM 2 x 512, both ways", partial(lstm, bidirectional=True), steps, 64)
    yield network("LSTM 2 x 512 to 256", partial(lstm, proj_size=256), steps, 64)
    yield network("GRU 2 x 512", partial(nn.GRU, 512, 512, 2), steps, 64)
    yield network("RNN 2 x 512", partial(nn.RNN, 512, 512, 2), steps, 64)
    yield network("LSTM 100", partial(nn.LSTM, 32, 100), 100, 32)
    yield network("LSTM 2 x 512", lstm, steps, 64, trains=False)
    yield network("LSTM 2 x 512", lstm, steps, 1, trains=False)
    yield network("LSTM 2 x 512", lstm, 1, 1, trains=False)
    yield network("LSTM 64", partial(nn.LSTM, 64, 64), 1000, 1, trains=False)
    yield network("GRU 128", partial(nn.GRU, 64, 128), 200, 8, trains=False)
    for size, count in ((2, 4_000_000), (3, 1_000_000), (4, 1_000_000), (7, 400_000), (16, 100_000)):
        yield products(count // SCALE, size, size, size)
    for size, count in ((4, 1_000_000), (16, 100_000)):
        yield products(count // SCALE, size, size, size, is_transposed=True)
    for size, count in ((3, 4_000_000), (16, 200_000)):
        yield products(count // SCALE, size, 1, size)


if __name__ == "__main__":
    main(list(cases()))
