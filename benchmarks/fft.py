"""Fourier transforms in fp32. A case's traffic is its input read once and its result written once."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from harness import Case, Workload, main, random

SCALE = 1 if torch.cuda.is_available() else 16  # smaller batches beside a CPU


def transform(name: str, function: Callable[..., torch.Tensor], *sizes: int, is_real: bool = False) -> Case:
    def prepare(device: str, exact: bool) -> Workload:
        x = random(*sizes, *[2] * (not is_real), device=device, exact=exact)
        run = partial(function, x if is_real else torch.view_as_complex(x))
        return Workload(run, lambda: torch.view_as_real(run()))

    return Case(name, prepare, "fft", 1e-6, traffic=math.prod(sizes) * (8 if is_real else 16))


def spectrogram(clips: int, samples: int, length: int, hop: int) -> Case:
    def prepare(device: str, exact: bool) -> Workload:
        audio = random(clips, samples, device=device, exact=exact)
        window = torch.hann_window(length).to(device, audio.dtype)
        run = partial(torch.stft, audio, length, hop, window=window, return_complex=True)
        return Workload(run, lambda: torch.view_as_real(run()))

    traffic = 4 * clips * samples * (1 + length / hop)
    return Case(f"STFT of {clips} x {samples}, window {length}", prepare, "fft", 1e-6, traffic=traffic)


def cases() -> Iterator[Case]:
    yield transform("2^20", torch.fft.fft, 1 << 20)
    yield transform("2^24", torch.fft.fft, 1 << 24)
    yield transform(f"{16 // SCALE} x 1024 x 1024, real", torch.fft.rfft2, 16 // SCALE, 1024, 1024, is_real=True)
    yield transform(f"{32768 // SCALE} rows of 400", torch.fft.fft, 32768 // SCALE, 400)
    yield transform(f"{8192 // SCALE} rows of 1009, a prime", torch.fft.fft, 8192 // SCALE, 1009)
    yield spectrogram(16 // SCALE, 480_000, 400, 160)  # Whisper's


if __name__ == "__main__":
    main(list(cases()))
