import pytest
import torch
from support import assert_matches_cpu, on_device_only
from torch.nn import functional as F

slow = pytest.mark.slow


def jagged(values, lengths, device="ocl"):
    offsets = torch.tensor([0, *lengths]).cumsum(0).to(device)
    return torch.nested.nested_tensor_from_jagged(values, offsets)


@pytest.mark.parametrize(
    ("key_lengths", "key_heads", "is_causal"),
    [
        (None, 2, False),
        pytest.param(None, 2, True, marks=slow),
        pytest.param([2, 3, 9, 0], 1, False, marks=slow),
        pytest.param([2, 3, 9, 1], 2, True, marks=slow),
    ],
)
def test_attention_is_that_of_each_sequence(key_lengths, key_heads, is_causal):
    lengths, options = [5, 0, 17, 1], {"is_causal": is_causal, "scale": 0.3, "enable_gqa": True}
    splits = [lengths, key_lengths or lengths, key_lengths or lengths]
    inputs = [torch.randn(sum(own), heads, 16) for own, heads in zip(splits, (2, key_heads, key_heads), strict=True)]
    ours = [tensor.to("ocl").requires_grad_() for tensor in inputs]
    parts = [tensor.requires_grad_().transpose(0, 1).split(own, 1) for tensor, own in zip(inputs, splits, strict=True)]
    expected = torch.cat([F.scaled_dot_product_attention(*qkv, **options) for qkv in zip(*parts, strict=True)], 1)
    grad = torch.randn(23, 2, 16)
    with on_device_only():
        query = jagged(ours[0], lengths)
        offsets = (jagged(ours[1], key_lengths) if key_lengths else query).offsets()
        key, value = (torch.nested.nested_tensor_from_jagged(tensor, offsets) for tensor in ours[1:])
        out = F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in (query, key, value)), **options)
        out = out.transpose(1, 2)
        gradients = torch.autograd.grad(out.values(), ours, grad.to("ocl"))
    assert out.shape == query.shape
    wanted = expected.transpose(0, 1), torch.autograd.grad(expected.transpose(0, 1), inputs, grad)
    torch.testing.assert_close((out.values(), gradients), wanted, check_device=False)


@slow
def test_a_sequence_sees_nothing_of_its_neighbours_or_the_holes():
    padded = torch.randn(3, 6, 1, 16)
    padded[1], padded[0, 4:] = torch.nan, torch.inf
    starts, lengths = torch.tensor([1, 0, 2], device="ocl"), torch.tensor([3, 6, 4], device="ocl")
    x = torch.nested.narrow(padded.to("ocl"), 1, starts, lengths, layout=torch.jagged).transpose(1, 2)
    first, _, last = F.scaled_dot_product_attention(x, x, x).unbind()
    for actual, rows in ((first, padded[0, 1:4].transpose(0, 1)), (last, padded[2, 2:].transpose(0, 1))):
        torch.testing.assert_close(actual.cpu(), F.scaled_dot_product_attention(rows, rows, rows))


@slow
@pytest.mark.parametrize("how", ["eager", "autocast", "compiled"])
def test_a_block_trains(how):
    def block(x, weight):
        q, k, v = (part.unflatten(-1, [2, 16]).transpose(1, 2) for part in F.linear(x, weight).chunk(3, -1))
        heads = F.scaled_dot_product_attention(q.contiguous(), k.contiguous(), v.contiguous())
        return F.layer_norm(x + heads.transpose(1, 2).flatten(-2), [32]).values()

    def by_sequence(rows):
        q, k, v = F.linear(rows, weight).unflatten(-1, [3, 2, 16]).permute(1, 2, 0, 3)
        return F.layer_norm(rows + F.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(-2), [32])

    sequences, weight = [torch.randn(n, 32) for n in (3, 9, 5)], (torch.randn(96, 32) / 6).requires_grad_()
    x, ours = torch.nested.nested_tensor(sequences, layout=torch.jagged).to("ocl"), weight.detach().to("ocl")
    with on_device_only(), torch.autocast("ocl", torch.float16, enabled=how == "autocast"):
        out = (torch.compile(block, fullgraph=True) if how == "compiled" else block)(x, ours.requires_grad_())
    with on_device_only():
        out[:, 0].sum().backward()
    expected = torch.cat([by_sequence(rows) for rows in sequences])
    expected[:, 0].sum().backward()
    tolerance = 2e-2 if how == "autocast" else 2e-5
    torch.testing.assert_close((out.cpu(), ours.grad.cpu()), (expected, weight.grad), rtol=tolerance, atol=tolerance)


@slow
def test_padding_and_reductions():
    def reductions(values):
        x = jagged(values, [2, 1, 4], values.device)
        return x.to_padded_tensor(1.5), x.detach().sum(1), x.detach().amax(1), x.softmax(1).values()

    assert_matches_cpu(reductions, torch.randn(7, 3, requires_grad=True))
    assert_matches_cpu(lambda values: jagged(values, [2, 1, 4], values.device).amin(1), torch.randint(9, (7, 3)))
