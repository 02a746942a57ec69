"""Each of GGUF's formats decodes as the gguf package does, whole or by rows."""

import pytest
import torch
from quant.packing import GGUF_FORMATS, random_blocks, random_weight
from support import on_device_only

from torch_ocl import quant

slow = pytest.mark.slow


def assert_same_bits(actual, expected):
    """But for NaNs' payloads."""
    actual, integers = actual.cpu(), {2: torch.int16, 4: torch.int32}[expected.itemsize]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert ((actual.view(integers) == expected.view(integers)) | (actual.isnan() & expected.isnan())).all()


@pytest.mark.parametrize("format", GGUF_FORMATS)
def test_random_blocks_decode_as_the_gguf_package_does(format, kernel_kind):
    blocks, values = random_blocks(format, 3 * 701)
    values = values.view(701, -1)
    with on_device_only():
        assert_same_bits(quant.PackedWeight(blocks.to("ocl"), format, values.shape).dequantize(), values)


@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.bfloat16, marks=slow)], ids=str)
def test_a_16_bit_weight_is_rounded_once(dtype, kernel_kind):
    weight, values = random_weight("q4_k", 2, 3, 768)
    assert_same_bits(weight.dequantize(dtype), values.to(dtype))


@pytest.mark.parametrize(
    "format", [name if name == "q4_k" else pytest.param(name, marks=slow) for name in GGUF_FORMATS]
)
def test_blocks_may_begin_at_any_byte(format, kernel_kind):
    weight, values = random_weight(format, 5, 512, offset=3)
    assert_same_bits(weight.dequantize(), values.float())


def test_blocks_may_have_gaps_between_rows():
    weight, values = random_weight("q4_0", 6, 96)
    blocks = weight.blocks.view(6, -1)[::2]
    assert_same_bits(quant.PackedWeight(blocks, "Q4_0", (3, 96)).dequantize(), values[::2].float())


@pytest.mark.parametrize(
    "format", [name if name == "q6_k" else pytest.param(name, marks=slow) for name in GGUF_FORMATS]
)
def test_an_embedding_gives_the_rows_that_its_indices_name(format, kernel_kind):
    weight, values = random_weight(format, 11, 768)
    indices = torch.randint(11, (5, 3))
    with on_device_only():
        assert_same_bits(quant.embedding(indices.to("ocl").T, weight), values[indices.T].float())
        assert quant.embedding(indices[:0].to("ocl"), weight, torch.float16).shape == (0, 3, 768)


@pytest.mark.parametrize("index", [-1, 11, 1 << 32])
def test_an_embedding_refuses_an_index_out_of_range(index):
    weight, _ = random_weight("q6_k", 11, 256)
    with pytest.raises(IndexError, match="out of range"):
        quant.embedding(torch.tensor([0, index], device="ocl"), weight).cpu()


def test_a_weight_on_the_cpu_works_there():
    weight, values = random_weight("q4_0", 7, 64)
    weight, x = weight.to("cpu"), torch.randn(3, 64)
    assert_same_bits(weight.dequantize(), values.float())
    assert_same_bits(quant.embedding(torch.tensor([6, 0]), weight), values[[6, 0]].float())
    torch.testing.assert_close(quant.linear(x, weight), x @ values.float().T)
    with pytest.raises(ValueError, match="the packed weight is on cpu, but another tensor is on ocl:0"):
        quant.linear(x.to("ocl"), weight)


@pytest.mark.parametrize(
    ("blocks", "format", "shape", "message"),
    [
        (torch.zeros(36, dtype=torch.uint8), "q9_9", (2, 32), "'q9_9' is not a known weight format"),
        (torch.zeros(36, dtype=torch.int8), "q4_0", (2, 32), "must be uint8"),
        (torch.zeros(35, dtype=torch.uint8), "q4_0", (2, 32), "takes 36 bytes, but the blocks have 35"),
        (torch.zeros(36, dtype=torch.uint8), "q4_0", (4, 16), "rows of a multiple of 32"),
        (torch.zeros(36, dtype=torch.uint8), "q4_0", (-2, -32), "not the shape of a weight"),
    ],
)
def test_a_wrong_weight_is_refused_with_its_cause(blocks, format, shape, message):
    with pytest.raises(ValueError, match=message):
        quant.PackedWeight(blocks, format, shape)
    with pytest.raises(ValueError, match=message):
        torch.ops.ocl.packed_dequantize(torch.float32, blocks.to("ocl"), format, shape, [], [])
