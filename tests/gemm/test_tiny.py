"""Batches of tiny matrices, against float64."""

import random

import pytest
import torch
from support import card, moved, on_device_only, relative_error

from torch_ocl import gemm
from torch_ocl.plan import Builder, Capabilities, Settings
from torch_ocl.plan.specs import Slots
from torch_ocl.runtime import devices, launcher

BOUNDS = {torch.float64: 1e-15, torch.float32: 3e-7, torch.float16: 5e-4, torch.bfloat16: 4e-3, torch.int64: 1e-30}
BATCH = 131


def matrices(draw, rows, columns, dtype=torch.float32):
    def values(*sizes):
        return (4 * torch.randn(sizes)).to(dtype)

    layouts = (
        lambda: values(BATCH, rows, columns),
        lambda: values(BATCH, columns, rows).mT,
        lambda: values(rows, columns).expand(BATCH, -1, -1),
        lambda: values(rows, columns, BATCH).permute(2, 0, 1),
        lambda: values(BATCH, rows + 1, columns + 1)[:, 1:, 1:],
        lambda: values(BATCH, rows, 2 * columns)[..., ::2],
    )
    return draw.choices(layouts, (4, 4, 1, 1, 1, 1))[0]()


def assert_right(function, *operands):
    with on_device_only():
        ours = function(*(moved(operand, "ocl") for operand in operands))
    assert relative_error(ours, function(*(operand.double() for operand in operands))) < BOUNDS[operands[0].dtype]


def test_whole_vectors_and_blocks_that_cross_an_edge(kernel_kind):
    assert_right(torch.bmm, *torch.randn(2, BATCH, 4, 4))
    addend, a, b = torch.randn(BATCH, 5, 9), torch.randn(BATCH, 6, 5).mT, torch.randn(BATCH, 9, 6).mT
    assert_right(lambda addend, a, b: addend.baddbmm_(a, b, beta=2, alpha=3), addend, a, b)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_random_sizes_layouts_and_dtypes(kernel_kind, seed):
    draw = random.Random(seed)
    m, n, k = (draw.choice((1, 2, 3, 4, 8, 12, 16, draw.randint(5, 15))) for _ in range(3))
    dtype = draw.choice([dtype for dtype in BOUNDS if dtype != torch.float64 or devices.device().capabilities.fp64])
    out, addend, a, b = (matrices(draw, *sizes, dtype) for sizes in ((m, n), (m, n), (m, k), (k, n)))
    if seed % 2 or out.stride(0) == 0:
        assert_right(torch.bmm, a, b)
    else:
        assert_right(lambda out, *rest: torch.baddbmm(*rest, alpha=2, out=out), out, addend, a, b)


@pytest.mark.slow
def test_batches_that_broadcast_and_statements(kernel_kind):
    def planner(p, a, b, scale):
        epilogue = gemm.Epilogue(statements="y = fmax(y, 0.0f) * scale;", inputs=(("scale", scale),))
        return gemm.matmul(p, p.empty((12, 13, 3, 4), a.dtype), a, b, epilogue)

    a, b, scale = torch.randn(12, 1, 3, 5), torch.randn(13, 5, 4), torch.randn(13, 1, 4)
    ours = launcher.run(planner, a.ocl(), b.ocl(), scale.ocl())
    assert relative_error(ours, (a.double() @ b.double()).relu() * scale) < BOUNDS[torch.float32]


@pytest.mark.parametrize("device", [Capabilities(), Capabilities(kind="cpu"), card(90)], ids=["gpu", "cpu", "hopper"])
def test_which_products_take_the_route(device):
    def is_tiny(batch, m, n, k, **settings):
        p = Builder(device, Settings(**settings))
        a, b = Slots().describe([torch.empty(batch, m, k), torch.empty(batch, k, n)])
        gemm.matmul(p, p.empty((batch, m, n), a.dtype), a, b)
        return [launch.kernel.template for launch in p.launches] == ["gemm/backends/tiny.cl"]

    assert is_tiny(1000, 4, 4, 4) and is_tiny(1000, 16, 1, 16) and is_tiny(128, 16, 16, 16)
    assert not (is_tiny(1000, 4, 4, 17) or is_tiny(3, 4, 4, 4) or is_tiny(1000, 4, 4, 4, emulate_passes=True))
