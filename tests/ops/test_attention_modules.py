"""The eval fast paths of PyTorch's transformer modules stay on the device, and match the CPU's."""

import copy

import pytest
import torch
from support import on_device_only
from torch import nn
from torch.utils._pytree import tree_map_only

BATCH, LENGTH, WIDTH, HEADS = 3, 9, 64, 2
PADDING = torch.arange(LENGTH) >= torch.tensor([[8], [3], [6]])
FUTURE = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)

pytestmark = pytest.mark.filterwarnings("ignore:.*nested.tensor")


def assert_same_as_cpu(module, call, *arguments):
    with torch.no_grad():
        for parameter in module.eval().parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
        expected = call(module, *arguments)
        with on_device_only():
            actual = call(copy.deepcopy(module).to("ocl"), *(argument.to("ocl") for argument in arguments))
    torch.testing.assert_close(tree_map_only(torch.Tensor, torch.Tensor.cpu, actual), expected, rtol=1e-4, atol=2e-5)


def encoder(**options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, HEADS, WIDTH, batch_first=True, **options), 2)


@pytest.fixture
def source():
    return torch.randn(BATCH, LENGTH, WIDTH)


@pytest.mark.parametrize(
    "options", [{"need_weights": False}, {"need_weights": True}, {"need_weights": True, "average_attn_weights": False}]
)
@pytest.mark.parametrize(
    "masks", [{}, {"key_padding_mask": PADDING}, {"key_padding_mask": PADDING, "attn_mask": FUTURE}]
)
def test_multi_head_attention(source, options, masks):
    def call(module, x, *tensors):
        return module(x, x, x, **dict(zip(masks, tensors, strict=True)), **options)

    assert_same_as_cpu(nn.MultiheadAttention(WIDTH, HEADS, batch_first=True), call, source, *masks.values())


@pytest.mark.slow
def test_native_attention_with_distinct_inputs(source):
    def call(module, *inputs):
        weights = (module.in_proj_weight, module.in_proj_bias, module.out_proj.weight, module.out_proj.bias)
        return torch._native_multi_head_attention(*inputs, WIDTH, HEADS, *weights)

    assert_same_as_cpu(nn.MultiheadAttention(WIDTH, HEADS), call, source, source.flip(0), source.flip(1))


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_encoder_with_a_mask(source, options):
    assert_same_as_cpu(encoder(**options), lambda module, x, mask: module(x, mask), source, FUTURE)


@pytest.mark.parametrize("padding", [PADDING, PADDING.roll(1, 1) & ~PADDING[1], PADDING.flip(1)])
def test_encoder_with_padding(source, padding):
    assert_same_as_cpu(encoder(), lambda module, x, mask: module(x, src_key_padding_mask=mask), source, padding)


@pytest.mark.slow
def test_a_hook_takes_nested_tensors_through_the_slow_path(source):
    module, seen = encoder(), []
    module.layers[0].register_forward_hook(lambda _, inputs, out: seen.append(out.is_nested))
    assert_same_as_cpu(module, lambda module, x, mask: module(x, src_key_padding_mask=mask), source, PADDING)
    assert seen == [True, True]


@pytest.mark.slow
@pytest.mark.parametrize("need_weights", [False, True])
def test_nested_input_from_the_user(need_weights):
    def call(module, x):
        out, weights = module(x, x, x, need_weights=need_weights)
        return out.unbind(), weights

    nested = torch.nested.nested_tensor([torch.randn(length, WIDTH) for length in (4, 9, 1)])
    assert_same_as_cpu(nn.MultiheadAttention(WIDTH, HEADS, batch_first=True), call, nested)


def test_a_mask_with_gaps_cannot_nest(source):
    with pytest.raises(RuntimeError, match="left-aligned"):
        torch._nested_tensor_from_mask(source.to("ocl"), PADDING.to("ocl"))
