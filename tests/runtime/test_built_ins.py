"""Our own sin, cos, tan, sincos and fma, on a driver whose own do not link."""

import math

import numpy as np
import pyopencl as cl
import pytest
import torch
from runtime.driver_control import stand_in
from support import on_device_only

from torch_ocl.runtime import devices, programs, templates

UNLINKED = "".join(
    f"#undef {name}\n#define {name}({inputs}) missing_{name}({inputs})\n"
    for name, inputs in (("sin", "x"), ("cos", "x"), ("tan", "x"), ("sincos", "x, y"))
)
SOURCE = """
__kernel void ocl_test(__global const T* x, __global T4* out) {
  const T angle = x[get_global_id(0)];
  T4 cosines;
  const T4 sines = sincos((T4)(1, 2, angle, 4), &cosines);
  out[get_global_id(0)] = (T4)(sin(angle), cos((T2)(0, angle)).y, tan(angle), sines.z / cosines.z);
}
"""


@pytest.fixture(autouse=True)
def unlinked(monkeypatch):
    build = programs.ProgramCache._build
    monkeypatch.setattr(
        programs.ProgramCache, "_build", lambda self, code: build(self, UNLINKED + code if type(code) is str else code)
    )


def angles(dtype):
    """Every exponent, the neighbours of multiples of pi / 2, and the numbers that come closest to one."""
    chooser, limits = np.random.default_rng(0), np.finfo(dtype)
    exponents = np.repeat(np.arange(limits.minexp + 1, limits.maxexp), 8)
    spread = np.ldexp(chooser.uniform(-1.99, 1.99, len(exponents)), exponents)
    hardest = [16367173 * 2.0**72, 6381956970095103 * 2.0**797 if dtype == np.float64 else 1]
    special = [0.0, -0.0, limits.max, math.inf, -math.inf, math.nan]
    parts = spread, chooser.uniform(-10, 10, 20000), np.arange(1, 4000) * math.pi / 4, hardest, special
    return np.concatenate(parts).astype(dtype)


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "float"), (np.float64, "double")])
def test_they_are_accurate_for_any_argument(dtype, name):
    device = devices.device(0)
    if name == "double" and not device.hardware.fp64:
        pytest.skip("this device has no fp64")
    source = "".join(f"typedef {name}{n} T{n};" for n in ("", 2, 4)) + SOURCE
    cl.Program(device.context, source).build()
    with pytest.raises(cl.Error):
        device.programs._build(source)
    x, queue = angles(dtype), cl.CommandQueue(device.context)
    actual = np.empty((len(x), 4), dtype)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(device.context, flags, hostbuf=array) for array in (x, actual)]
    cl.Kernel(device.programs._compile(source), "ocl_test")(queue, x.shape, None, *buffers)
    cl.enqueue_copy(queue, actual, buffers[1])

    is_finite = np.isfinite(x)
    assert np.isnan(actual[~is_finite]).all()
    x, actual = x[is_finite].astype(np.longdouble), actual[is_finite]
    exact = np.stack([np.sin(x), np.cos(x), np.tan(x), np.tan(x)], 1)
    ulps = np.abs(actual - exact) / np.spacing(np.abs(exact).astype(dtype))
    assert (ulps.max(0) <= [4, 4, 5, 5]).all()  # what OpenCL allows the built-in ones
    assert (np.signbit(actual) == np.signbit(exact)).all()


def test_fma_rounds_once():
    chooser = np.random.default_rng(0)
    a, b, c = np.ldexp(chooser.uniform(-1, 1, (3, 60000)), chooser.integers(-30, 30, (3, 60000))).astype(np.float32)
    c[::3] = -a[::3] * b[::3]  # which leaves the product's rounding error
    special = np.float32([0, -0.0, 1, -1, 1 + 2**-12, 2**-60, 3e38, -3e38, math.inf, -math.inf, math.nan])
    x = np.concatenate([np.stack([a, b, c], 1), np.stack(np.meshgrid(*[special] * 3), -1).reshape(-1, 3)])
    device = devices.device(0)

    def run(program):
        queue, result = cl.CommandQueue(device.context), np.empty_like(x)
        buffer = cl.Buffer(device.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x)
        cl.Kernel(program, "ocl_test")(queue, (len(x),), None, buffer)
        cl.enqueue_copy(queue, result, buffer)
        return result[:, 0]

    source = """__kernel void ocl_test(__global float* x) {
      x += 3 * get_global_id(0);
      x[0] = fma(x[0], x[1], x[2]);
    }"""
    own = run(device.programs._build(templates.render_built_ins(device.hardware.fp64) + source))
    np.testing.assert_array_equal(own, run(cl.Program(device.context, source).build()))


def test_ops_that_need_them_stay_on_the_device():
    x = torch.tensor([0.5, -3.0, 1e4, 1e22, -3e38] * 8)
    with stand_in(), on_device_only():
        torch.testing.assert_close(x.to("ocl").sin().cpu(), x.sin())
        noise = torch.randn(20000, device="ocl").cpu()
    assert abs(noise.mean()) < 0.05 and abs(noise.std() - 1) < 0.05
