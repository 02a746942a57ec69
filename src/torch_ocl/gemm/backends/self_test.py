"""Proves a back end for matrix units on its first use, since a driver may mishandle their instructions."""

import functools
import warnings

import torch

from torch_ocl.gemm.backends.backend import Backend
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.product import Product
from torch_ocl.plan import Builder, Capabilities, View
from torch_ocl.runtime import devices, launcher
from torch_ocl.runtime.programs import BuildError

_SIZE = 136  # more than one tile, and more than one step


def passes_self_test(backend: Backend, capabilities: Capabilities) -> bool:
    """Nothing needs proving of the emulator, or of a device that is not here, such as one in the find-db."""
    real = (device for device in devices.all_devices() if not device.profile)
    device = next((device for device in real if device.capabilities == capabilities), None)
    return device is None or capabilities.emulates_units or _passes(backend, capabilities, device.index)


@functools.cache
def _passes(backend: Backend, capabilities: Capabilities, index: int) -> bool:
    if fault := find_fault(backend, index):
        warnings.warn(f"The {backend.name} back end failed its self-test and is not used: {fault}", stacklevel=1)
    return fault is None


def find_fault(backend: Backend, index: int) -> str | None:
    def multiply(p: Builder, a: View, b: View) -> View:
        out = p.empty((_SIZE, _SIZE), torch.float32)
        product = Product(Matrix.of(a), Matrix.of(b).transposed(), Matrix.of(out))
        backend.multiply(p, product, backend.configs(p, product.extent)[0])
        return out

    # Small integers, whose product is exact.
    a, b = torch.randint(-8, 9, (2, _SIZE, _SIZE), generator=torch.Generator().manual_seed(0), device="cpu")
    try:
        result = launcher.run(multiply, *(operand.bfloat16().to(f"ocl:{index}") for operand in (a, b)))
    except BuildError as error:
        return str(error).splitlines()[0]
    return None if torch.equal(result.cpu().long(), a @ b) else "its result was wrong"
