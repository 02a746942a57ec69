"""PyTorch's own products of 8-bit and 4-bit operands, against float64."""

import pytest
import torch
import torch.nn.functional as F
from quant.grids import grid
from support import matrix_units, needs_matrix_units, relative_error

from torch_ocl import gemm
from torch_ocl.runtime.limits import limited

aten = torch.ops.aten
slow = pytest.mark.slow
HALF, BRAIN, FLOAT = DTYPES = torch.float16, torch.bfloat16, torch.float32
E4M3, E5M2, *_ = FLOAT8 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz
ROWS = (1, 3, 17, 4096)
pytestmark = pytest.mark.usefixtures("no_fallback")


def on_ocl(op, *arguments, **keywords):
    return op(*(value.to("ocl") if torch.is_tensor(value) else value for value in arguments), **keywords)


def assert_near(actual, exact, dtype):
    assert actual.is_ocl and (actual.shape, actual.dtype) == (exact.shape, dtype)
    assert relative_error(actual, exact) < (2e-6 if dtype == FLOAT else torch.finfo(dtype).eps)


def int8(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


@grid("rows, dtype", ROWS, (torch.int8, torch.uint8), quick=[("gpu", 17, torch.int8)])
def test_int_mm_is_exact_where_float32_is_not(kernel_kind, rows, dtype):
    a, b = int8(rows, 2051).to(dtype), int8(37, 2051).T
    a[0], b[:, 0] = 127, 127
    exact = (a.double() @ b.double()).int()
    assert exact[0, 0].float().int() != exact[0, 0]
    assert on_ocl(torch._int_mm, a, b).cpu().equal(exact)


@grid("rows, columns, dtype", ROWS, (160, 131), DTYPES, quick=[("gpu", 3, 160, BRAIN)])
def test_int8_weights(kernel_kind, rows, columns, dtype):
    x, weight = (torch.randn(rows, columns) * 100).to(dtype), int8(45, columns)  # unscaled sums overflow float16
    scales = (torch.rand(45) / 100).to(dtype)
    exact = x.double() @ weight.double().T * scales
    assert_near(on_ocl(aten._weight_int8pack_mm, x, weight, scales), exact, dtype)


def int4_case(rows, columns, inner_tiles, group_size, dtype):
    """The op's arguments after its input, and the weights in float64."""
    nibbles = torch.randint(16, (rows, columns), dtype=torch.uint8)
    factors = torch.randn(columns // group_size, rows, 2).to(dtype)
    scales, zeros = factors.double().permute(2, 1, 0).repeat_interleave(group_size, 2)
    tiles = on_ocl(aten._convert_weight_to_int4pack, nibbles[:, ::2] << 4 | nibbles[:, 1::2], inner_tiles)
    return (tiles, group_size, factors), (nibbles.double() - 8) * scales + zeros


@grid("rows, dtype", ROWS, DTYPES, quick=[("gpu", 1, BRAIN)])
def test_int4_weights(kernel_kind, rows, dtype):
    for columns, inner_tiles, group_size in ((384, 8, 128), (448, 4, 32), (320, 2, 64)):
        arguments, weights = int4_case(40, columns, inner_tiles, group_size, dtype)
        x = torch.randn(rows, columns).to(dtype)
        assert_near(on_ocl(aten._weight_int4pack_mm, x, *arguments), x.double() @ weights.T, dtype)


@pytest.mark.parametrize("inner_tiles", [2, 4, 8])
def test_int4_tiles_have_cudas_layout(inner_tiles):
    """A tile is 8 rows by 16 columns of an mma operand, in which each of 32 lanes holds two pairs of weights."""
    nibbles = torch.randint(16, (16, 256), dtype=torch.uint8)
    pairs = nibbles[:, ::2] << 4 | nibbles[:, 1::2]
    with limited(kind="gpu"):
        tiles = on_ocl(aten._convert_weight_to_int4pack, pairs, inner_tiles).cpu()
    assert tiles.shape == aten._convert_weight_to_int4pack(pairs.to("meta"), inner_tiles).shape
    down, along, lane, word, nibble = torch.meshgrid(*map(torch.arange, (*tiles.shape, 8)), indexing="ij")
    column = 16 * (along * inner_tiles + 2 * word) + 8 * (nibble % 4) + 2 * (lane % 4) + nibble // 4
    assert (tiles[..., None] >> 4 * nibble & 15).equal(nibbles[8 * down + lane // 4, column].long())


def float8_case(rows, inner, columns, is_row_wise, dtypes=(E4M3, E4M3)):
    a, b = (torch.randn(rows, inner) * 30).to(dtypes[0]), (torch.randn(columns, inner) * 30).to(dtypes[1]).T
    scales = [torch.rand(shape) / 30 for shape in (((rows, 1), (1, columns)) if is_row_wise else ((), (1,)))]
    return (a, b, *scales), a.double() @ b.double() * scales[0] * scales[1]


@grid("rows, inner, dtype", ROWS, (160, 131), DTYPES, quick=[("cpu", 17, 131, BRAIN)])
def test_float8_with_row_wise_scales_and_a_bias(kernel_kind, rows, inner, dtype):
    arguments, exact = float8_case(rows, inner, 45, True, (E5M2, E4M3))
    bias = torch.randn(45).to(dtype)
    assert_near(on_ocl(torch._scaled_mm, *arguments, bias, out_dtype=dtype), exact + bias, dtype)


@slow
@pytest.mark.parametrize("rows", [1, 17])
def test_float8_with_tensor_wise_scales_and_any_layout(rows):
    (a, b, *scales), exact = float8_case(rows, 64, 45, False)
    assert_near(on_ocl(torch._scaled_mm, a, b.contiguous(), *scales, out_dtype=FLOAT), exact, FLOAT)
    assert on_ocl(torch._scaled_mm, a, b, *scales).cpu().float().equal(exact.to(E4M3).float())
    for recipe in (F.ScalingType.TensorWise, F.ScalingType.RowWise):
        (a, b, scale_a, scale_b), exact = float8_case(rows, 64, 45, recipe == F.ScalingType.RowWise)
        assert_near(on_ocl(F.scaled_mm, a, b, scale_a, recipe, scale_b, recipe), exact, BRAIN)


@grid("dtype", FLOAT8, quick=[])
def test_every_float8_weight_decodes_exactly(kernel_kind, dtype):
    weight, one = torch.diag(torch.arange(256).byte()).view(dtype), torch.ones(())
    for rows in (1, 17):
        result = on_ocl(torch._scaled_mm, torch.ones(rows, 256).to(dtype), weight.T, one, one, out_dtype=FLOAT)
        torch.testing.assert_close(result[-1].cpu(), weight.float().diag(), rtol=0, atol=0, equal_nan=True)


@slow
@pytest.mark.parametrize("unit", ["mma", "wgmma"])
@pytest.mark.parametrize("dtype", [BRAIN, FLOAT], ids=str)
def test_matrix_units_scale_the_sums(unit, dtype, monkeypatch):
    if unit == "wgmma":  # it has no emulator
        needs_matrix_units(unit)
    monkeypatch.setattr(gemm, "SOLVERS", [solver for solver in gemm.SOLVERS if solver.name == unit])
    arguments, exact = float8_case(130, 160, 72, True)
    bias = torch.randn(72).to(dtype)
    with matrix_units(unit):
        assert_near(on_ocl(torch._scaled_mm, *arguments, bias, out_dtype=dtype), exact + bias, dtype)


@slow
def test_empty_operands():
    one = torch.ones(())
    for rows, inner, columns in ((0, 32, 8), (3, 0, 8), (3, 32, 0)):
        a, b, bias = int8(rows, inner), int8(columns, inner), torch.randn(columns)
        zeros = torch.zeros(rows, columns)
        assert on_ocl(torch._int_mm, a, b.T).cpu().equal(zeros.int())
        assert on_ocl(aten._weight_int8pack_mm, a.float(), b, bias).cpu().equal(zeros)
        assert on_ocl(torch._scaled_mm, a.to(E4M3), b.to(E4M3).T, one, one, bias, None, FLOAT).cpu().equal(zeros + bias)
        if inner:
            arguments, _ = int4_case(columns, inner, 2, 32, FLOAT)
            assert on_ocl(aten._weight_int4pack_mm, a.float(), *arguments).cpu().equal(zeros)


def test_wrong_int4_arguments_name_their_cause():
    x, tiles, factors = torch.ones(1, 64), torch.zeros(1, 2, 32, 1, dtype=torch.int32), torch.ones(2, 8, 2)
    for arguments, cause in (
        ((aten._convert_weight_to_int4pack, torch.zeros(9, 32, dtype=torch.uint8), 2), "not whole tiles"),
        ((aten._convert_weight_to_int4pack, torch.zeros(8, 32, dtype=torch.uint8), 3), "innerKTiles"),
        ((aten._weight_int4pack_mm, x[:, :32], tiles, 32, factors), "rows of 32"),
        ((aten._weight_int4pack_mm, x, tiles, 48, factors), "qGroupSize"),
        ((aten._weight_int4pack_mm, x, tiles, 32, factors[:1]), "qScaleAndZeros"),
        ((aten._weight_int4pack_mm, x, tiles.view(8, 8), 32, factors), "_convert_weight_to_int4pack"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            on_ocl(*arguments)


@slow
@pytest.mark.parametrize("op", ["int8", "int4", "integers", "float8"])
def test_no_whole_weight_is_widened(op):
    size = 16384 if torch.ocl.get_device_properties().is_gpu else 6144  # several panels
    weight, one = torch.zeros(size, size, dtype=torch.int8, device="ocl"), torch.ones((), device="ocl")
    tiles = weight[: size // 2].view(torch.int32).view(size // 8, -1, 32, 4)
    factors = torch.ones(size // 128, size, 2, dtype=HALF, device="ocl")
    product = {
        "int8": lambda x: aten._weight_int8pack_mm(x, weight, x[0]),
        "int4": lambda x: aten._weight_int4pack_mm(x, tiles, 128, factors),
        "integers": lambda x: torch._int_mm(x.char(), weight.T),
        "float8": lambda x: torch._scaled_mm(x.to(E4M3), weight.view(E4M3).T, one, one, out_dtype=HALF),
    }[op]
    for rows, bound in ((1, 256 * size), (20, 2 * size * size / 3)):
        x = torch.ones(rows, size, dtype=HALF, device="ocl")
        torch.ocl.reset_peak_memory_stats()
        before = torch.ocl.memory_allocated()
        product(x)
        assert torch.ocl.max_memory_allocated() - before < bound
