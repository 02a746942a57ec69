import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu, on_device_only, relative_error


def leaves(*shapes, dtype=torch.float32):
    return [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


def batch_norm(x, weight, bias, mean, variance, training=True):
    return F.batch_norm(x, mean, variance, weight, bias, training)


def batch_norm_arguments(sizes, memory_format=torch.contiguous_format, dtype=torch.float32):
    x = (torch.randn(sizes) + 3).to(dtype).contiguous(memory_format=memory_format).requires_grad_()
    return x, *leaves(sizes[1], sizes[1]), torch.randn(sizes[1]), torch.rand(sizes[1]) + 0.5


@pytest.mark.parametrize(
    ("sizes", "memory_format"),
    [
        ((3, 5, 7, 7), torch.contiguous_format),
        ((5, 2, 128, 128), torch.contiguous_format),
        ((4, 24, 13, 11), torch.channels_last),
    ],
    ids=["whole channels", "split channels", "channels last"],
)
def test_batch_norm_trains(kernel_kind, sizes, memory_format):
    assert_matches_cpu(batch_norm, *batch_norm_arguments(sizes, memory_format), rtol=2e-4, atol=1e-4)


def test_frozen_batch_norm_passes_gradients_on():
    x, *frozen = batch_norm_arguments((3, 5, 4, 6))
    assert_matches_cpu(batch_norm, x, *(tensor.detach() for tensor in frozen), training=False)


def test_batch_norm_evaluates(kernel_kind):
    assert_matches_cpu(batch_norm, *batch_norm_arguments((3, 5, 4, 6)), training=False)


def test_batch_norm_of_bfloat16_keeps_float32_parameters(kernel_kind):
    arguments = batch_norm_arguments((3, 5, 4, 6), dtype=torch.bfloat16)
    assert_matches_cpu(batch_norm, *arguments, rtol=1.6e-2, atol=1e-3)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w, b: batch_norm(x, w, b, x.new_zeros(2), x.new_ones(2)), [(5, 2, 128, 128), 2, 2]),
        (lambda x, w, b: F.layer_norm(x, [768], w, b), [(300, 768), 768, 768]),
    ],
    ids=["batch", "layer"],
)
def test_gradients_are_as_accurate_as_the_cpus(kernel_kind, function, shapes):
    inputs, seed = leaves(*shapes), torch.randn(shapes[0])

    def outcome(*to):
        moved = [tensor.detach().to(*to).requires_grad_() for tensor in inputs]
        y = function(*moved)
        return y, *torch.autograd.grad(y, moved, seed.to(*to))

    with on_device_only():
        actual = outcome("ocl")
    for ours, theirs, exact in zip(actual, outcome("cpu"), outcome(torch.float64), strict=True):
        assert relative_error(ours, exact) < max(2 * relative_error(theirs, exact), 2e-7)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_group_norm(memory_format):
    x, weight, bias = leaves((2, 12, 4, 6), 12, 12)
    assert_matches_cpu(
        lambda x, *affine: F.group_norm(x.to(memory_format=memory_format), 3, *affine),
        x,
        weight,
        bias,
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.slow
def test_rms_norm_without_a_weight(kernel_kind):
    assert_matches_cpu(F.rms_norm, *leaves((5, 70)), [70])


def test_rms_norm(kernel_kind):
    assert_matches_cpu(lambda x, weight: F.rms_norm(x, [3, 8], weight), *leaves((5, 3, 8), (3, 8)))


def test_weight_norm():
    assert_matches_cpu(lambda v, g: torch._weight_norm(v, g, 0), *leaves((5, 3, 4), (5, 1, 1)))


def test_a_layer_of_one_has_no_input_gradient():
    x, weight = torch.randn(9, 1).to("ocl").requires_grad_(), torch.randn(1).to("ocl")
    F.layer_norm(x, [1], weight).backward(torch.randn(9, 1).to("ocl"))
    assert x.grad.cpu().eq(0).all()


def test_an_empty_batch_has_zero_parameter_gradients():
    assert_matches_cpu(lambda x, *affine: F.layer_norm(x, [8], *affine), *leaves((0, 8), 8, 8))


def test_wrong_shape_raises():
    with pytest.raises(RuntimeError, match="normalized_shape"):
        F.layer_norm(torch.ones(2, 3).to("ocl"), [4])


def test_batch_norm_as_exported_models_call_it():
    def normalise(*operands):
        return torch.ops.aten._batch_norm_no_update(*operands, 0.1, 1e-5)[0]

    assert_matches_cpu(normalise, torch.randn(2, 3, 5), *(torch.rand(3) + 1 for _ in range(4)))
