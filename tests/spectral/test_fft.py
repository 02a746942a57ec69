import math
import random

import pytest
import torch
from support import assert_matches_cpu, on_device_only

from torch_ocl import fft
from torch_ocl.fft import lengths
from torch_ocl.plan import Builder, Capabilities
from torch_ocl.plan.specs import Memory, View

CLOSE = {"rtol": 1e-5, "atol": 3e-5}


def noise(*sizes, dtype=torch.complex64, **options):
    return torch.randn(*sizes, dtype=dtype, **options)


def assert_accurate(function, x, **options):
    """By relative norm against float64, within a few roundings."""
    exact = function(x.to(torch.promote_types(x.dtype, torch.float64)), **options)
    with on_device_only():
        actual = function(x.to("ocl"), **options).cpu()
    assert actual.shape == exact.shape
    allowed = 4 if x.dtype.to_real() == torch.float32 else 8  # the reference errs as much in float64
    assert (actual - exact).norm() <= allowed * torch.finfo(x.dtype).eps * exact.norm(), (x.shape, options)


def test_lengths_with_any_small_factors(kernel_kind):
    for length in (1, 2, 3, 7, 11, 13, 16, 30, 400, 1001):
        assert_accurate(torch.fft.fft, noise(5, length))
        assert_accurate(torch.fft.ifft, noise(length))


def test_a_prime_length():
    for length in (17, 101):
        assert_accurate(torch.fft.fft, noise(3, length))


def test_real_signals():
    for length in (2, 30, 400):
        assert_accurate(torch.fft.rfft, torch.randn(9, length))
        assert_accurate(torch.fft.irfft, noise(9, length // 2 + 1))


def test_an_empty_batch(kernel_kind):
    with on_device_only():
        assert torch.fft.fft(noise(0, 6).to("ocl")).shape == (0, 6)
        assert torch.fft.rfft(torch.ones(3, 0, 34, device="ocl")).shape == (3, 0, 18)
        assert torch.fft.irfft2(noise(0, 4, 4).to("ocl")).shape == (0, 4, 6)


def test_wrong_calls_raise_pytorchs_errors():
    z = noise(4, 6).to("ocl")
    with pytest.raises(RuntimeError, match="Invalid number of data points"):
        torch.fft.fft(z, n=0)
    with pytest.raises(RuntimeError, match="must be unique"):
        torch.fft.fftn(z, dim=(0, 0))


def test_a_graph_captures_a_transform():
    z = noise(5, 30).to("ocl")
    torch.fft.fft(z)
    graph = torch.ocl.Graph()
    with torch.ocl.graph(graph):
        spectrum = torch.fft.fft(z)
    z.copy_(noise(5, 30))
    graph.replay()
    torch.testing.assert_close(spectrum.cpu(), torch.fft.fft(z.cpu()), **CLOSE)


def planned(kind, length, batch=4):
    p = Builder(Capabilities(kind=kind))
    source = View(Memory(0), torch.complex64, (batch, length), (length, 1))
    return p.finish(fft.complex_to_complex(p, p.empty(source.sizes, source.dtype), source, 1, False))


@pytest.mark.parametrize(("kind", "most"), [("cpu", 4), ("gpu", 25)])
def test_lengths_share_programs(kind, most):
    def program(launch):
        return launch.kernel, tuple(name for name, value in launch.arguments.items() if value is not None)

    assert len({program(launch) for length in range(1, 400) for launch in planned(kind, length).launches}) <= most


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_workspace_and_passes_grow_with_the_length_alone(kind):
    for length in (10**5, 10**6, 10**7, 100_003, 1_000_003, 10_000_019):
        plan = planned(kind, length)
        assert len(plan.launches) <= 10
        assert plan.workspace <= (2 if lengths.is_smooth(length) else 10) * 4 * length * 8


def test_factors_multiply_to_the_length():
    rng = random.Random(0)
    for _ in range(300):
        length = math.prod(rng.choices(lengths.PRIMES, k=rng.randrange(9)))
        assert math.prod(lengths.stages(length, 16)) == length
        passes = lengths.passes(length, 512)
        assert math.prod(passes) == length and max(passes) <= 512
        assert lengths.is_smooth(lengths.padded(length + 1)) and length < lengths.padded(length + 1) <= 1.4 * (
            length + 1
        )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
@pytest.mark.parametrize("length", [64, 1009, 2187, 4096, 6000, 10_007, 1 << 16])
def test_long_transforms(kernel_kind, dtype, length):
    assert_accurate(torch.fft.fft, noise(3, length, dtype=dtype))
    assert_accurate(torch.fft.ifft, noise(length, 5, dtype=dtype), dim=0)


@pytest.mark.slow
def test_three_passes(kernel_kind):
    assert_accurate(torch.fft.fft, noise(3 * 5**9))


@pytest.mark.slow
@pytest.mark.parametrize("length", [1, 2, 15, 34, 37, 400, 1024, 10_000])
def test_real_transforms_of_every_kind_of_length(kernel_kind, length):
    for sizes, dim in (((3, length), 1), ((length, 3), 0)):
        assert_accurate(torch.fft.rfft, torch.randn(sizes), dim=dim)
        assert_accurate(torch.fft.irfft, noise(*sizes), n=length, dim=dim)
    assert_accurate(torch.fft.fft, torch.randn(length))


@pytest.mark.slow
def test_any_dimensions_strides_and_scale(kernel_kind):
    rng = random.Random(0)
    for _ in range(60):
        name = rng.choice(["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"])
        dtype = torch.float32 if name in ("rfftn", "ihfftn") else torch.complex64
        ndim = rng.randint(1, 4)
        x = noise(*(rng.randint(5, 12) for _ in range(ndim)), dtype=dtype).permute(rng.sample(range(ndim), ndim))
        x = x[tuple(slice(rng.randrange(2), None, rng.randint(1, 2)) for _ in range(ndim))]
        options = {"dim": rng.sample(range(ndim), rng.randint(1, ndim)), "norm": rng.choice(["ortho", "forward"])}
        assert_matches_cpu(getattr(torch.fft, name), x.requires_grad_(), rtol=1e-4, atol=3e-4, **options)


@pytest.mark.slow
def test_spectrograms_and_their_inverse(kernel_kind):
    def there_and_back(audio, window):
        spectrogram = torch.stft(audio, 400, 160, window=window, return_complex=True)
        return spectrogram, torch.istft(spectrogram, 400, 160, window=window)

    assert_matches_cpu(
        there_and_back, torch.randn(2, 3200, requires_grad=True), torch.hann_window(400), rtol=1e-4, atol=1e-4
    )


@pytest.mark.slow
def test_compiled_code_gets_the_strides_that_it_expects():
    def smooth(x):
        return torch.fft.irfft2(torch.fft.rfft2(x.sin(), dim=(0, 2)) * (0.5 + 1j), dim=(0, 2)).cos() + 1

    x = torch.randn(6, 5, 8)
    with on_device_only():
        actual = torch.compile(smooth, fullgraph=True)(x.to("ocl"))
    torch.testing.assert_close(actual.cpu(), smooth(x), **CLOSE)
