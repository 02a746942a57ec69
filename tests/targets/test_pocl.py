import ctypes
import platform
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from torch_ocl import targets
from torch_ocl.runtime import devices
from torch_ocl.targets.pocl import Pocl, processor

ZEN_3, ZEN_4 = ["avx", "avx2"], ["avx", "avx2", "avx512f"]
on_linux = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="only Linux on x86-64")


@pytest.mark.parametrize(
    "detected, features, target",
    [
        ("generic", ZEN_4, "skylake-avx512"),
        ("generic", ZEN_3, "haswell"),
        ("generic", ["sse2"], "x86-64"),
        ("znver3", ZEN_4, "skylake-avx512"),
        ("znver3", ZEN_3, "znver3"),
        ("icelake-server", ZEN_4, "icelake-server"),
    ],
)
def test_only_a_target_that_cannot_work_is_replaced(detected, features, target):
    assert processor.target_for(detected, features) == target


@on_linux
@pytest.mark.parametrize(
    "driver, version, triple, is_corrected",
    [
        (Pocl.platform, "3.0-rc2", b"x86_64-unknown-linux-gnu", True),
        (Pocl.platform, "3.1+debian", b"x86_64-pc-linux-gnu", True),
        (Pocl.platform, "3.0", b"something else", False),
        (Pocl.platform, "7.1", b"x86_64-pc-linux-gnu", False),
        ("rusticl", "3.0", b"x86_64-pc-linux-gnu", False),
    ],
)
def test_nothing_but_the_name_after_the_triple_changes(driver, version, triple, is_corrected):
    fields = [None, 7, 2**64 - 1, b"generic", triple, b"generic", b"generic"]
    record = (ctypes.c_char_p * 128)(*fields)
    before = bytes(record)
    device = SimpleNamespace(platform=SimpleNamespace(name=driver), driver_version=version)
    device.int_ptr = ctypes.addressof(record)
    targets.for_platform(driver).prepare(device)
    assert (record[5] != b"generic") == is_corrected
    assert bytes(record)[:40] + bytes(record)[48:] == before[:40] + before[48:]


def test_the_widest_vectors_reach_built_in_functions():
    """512 bits travel in a register or in memory, according to the processor that each side was compiled for."""
    context = devices.device(0).context
    import pyopencl as cl

    source = "__kernel void root(__global float16* x) { *x = cbrt(*x); }"
    values, queue = np.arange(16, dtype=np.float32) ** 3, cl.CommandQueue(context)
    buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    cl.Program(context, source).build(["-w"], cache_dir=False).root(queue, (1,), (1,), buffer)
    cl.enqueue_copy(queue, values, buffer)
    np.testing.assert_allclose(values, np.arange(16), rtol=1e-6)
