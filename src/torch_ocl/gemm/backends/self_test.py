"""Proves a core that relies on inline assembly on its first use, since a driver may mishandle it."""

import functools
import warnings

import torch

from torch_ocl.gemm.backends.backend import Core
from torch_ocl.gemm.loaders.matrix import Matrix
from torch_ocl.gemm.product import Product
from torch_ocl.plan import Builder, Capabilities, View
from torch_ocl.runtime import devices, launcher
from torch_ocl.runtime.programs import BuildError

_SIZE = 136  # more than one tile, and more than one step


@functools.cache
def passes_self_test(core: Core, capabilities: Capabilities) -> bool:
    twins = (each for each in devices.all_devices() if each.hardware.name == capabilities.name)
    device = next(twins, None)
    if device is None:  # planning for a device that is not here
        return True

    def multiply(p: Builder, a: View, b: View) -> View:
        out = p.empty((_SIZE, _SIZE), torch.float32)
        product = Product(Matrix.of(a), Matrix.of(b).transposed(), Matrix.of(out))
        core.multiply(p, product, core.configs(p, product.extent)[0])
        return out

    # Small integers, whose product is exact.
    a, b = torch.randint(-8, 9, (2, _SIZE, _SIZE), generator=torch.Generator().manual_seed(0), device="cpu")
    try:
        result = launcher.run(multiply, *(each.bfloat16().to(f"ocl:{device.index}") for each in (a, b)))
        fault = None if torch.equal(result.cpu().long(), a @ b) else "its result was wrong"
    except BuildError as error:
        fault = str(error).splitlines()[0]
    if fault:
        warnings.warn(f"The {core.name} matrix core failed its self-test and is not used: {fault}", stacklevel=1)
    return fault is None
