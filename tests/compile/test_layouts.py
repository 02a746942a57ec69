"""What the compiler changes about the operands and results of products and convolutions, unseen by the user."""

import pytest
import torch
import torch.nn.functional as F
from compile.comparing import assert_matches_eager, trained
from support import matrix_units, on_device_only, relative_error

import torch_ocl
from torch_ocl.runtime.limits import limited

BF16 = torch.bfloat16


def planned_for_matrix_units(function):
    """Compiled as for such a device, but run without their slow emulation."""

    def backend(graph, inputs):
        with matrix_units("mma"):
            return torch_ocl.frontend.compiling.backend(graph, inputs)

    return torch.compile(function, backend=backend, fullgraph=True)


class Recording(torch.utils._python_dispatch.TorchDispatchMode):
    """The layouts of the pictures that convolutions are given."""

    def __init__(self):
        super().__init__()
        self.are_channels_last = []

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if "convolution" in op.name():
            pictures = [x for x in args if isinstance(x, torch.Tensor) and x.ndim == 4][:-1]
            self.are_channels_last += [x.is_contiguous(memory_format=torch.channels_last) for x in pictures]
        return op(*args, **(kwargs or {}))


def pictures_and_weights(dtype):
    return trained(2, 8, 9, 10, dtype=dtype), *((torch.randn(8, 8, 3, 3) / 8).to(dtype).requires_grad_() for _ in "ab")


def test_a_gradient_takes_its_convolutions_layout():
    gate = torch.randn(2, 8, 5, 6).to("ocl")  # whose layout the gradient would follow

    def pooled(x, first, second):
        return (F.conv2d(F.conv2d(x, first).tanh(), second) * gate).mean((2, 3))

    inputs = [
        x.detach().to(memory_format=torch.channels_last).requires_grad_() for x in pictures_and_weights(torch.float32)
    ]
    compiled = torch.compile(pooled, fullgraph=True)
    assert_matches_eager(pooled, *inputs, compiled=compiled)
    inputs = [x.detach().to("ocl").requires_grad_() for x in inputs]
    with Recording() as recording:
        compiled(*inputs).sum().backward()
    assert recording.are_channels_last == [True] * 6


def test_matrix_units_get_channels_last_and_nothing_can_tell():
    def network(x, first, second):
        y = F.conv2d(F.conv2d(x.sin(), first, padding=1).tanh(), second)
        return y.view(2, -1) * 2, y.as_strided((3, 5), (7, 2)).sin(), F.dropout(y, 0.5), y

    inputs, compiled = [x.detach() for x in pictures_and_weights(torch.float16)], planned_for_matrix_units(network)
    assert_matches_eager(network, *inputs, compiled=compiled)
    inputs = [x.to("ocl") for x in inputs]
    with Recording() as recording:
        compiled(*inputs)
    assert recording.are_channels_last == [True, True]


def test_a_ragged_gradient_is_padded_once():
    def loss(x, weight):
        return F.linear(x, weight).float().logsumexp(-1)

    inputs, compiled = (trained(2, 5, 16, dtype=BF16), trained(1027, 16, dtype=BF16)), planned_for_matrix_units(loss)
    assert_matches_eager(loss, *inputs, compiled=compiled)
    with torch_ocl.profile() as profile:
        compiled(*(x.detach().to("ocl").requires_grad_() for x in inputs)).sum().backward()
    _, *gradients = (call.shapes for call in profile.calls if call.op == "aten::mm")
    assert len(gradients) == 2 and all("1032" in shapes for shapes in gradients)


@pytest.mark.parametrize("rows", [3, 70])
@pytest.mark.parametrize("name", ["cpu", "gpu", pytest.param("mma", marks=pytest.mark.slow), "own"])
def test_a_product_that_is_only_widened_stores_its_sums(name, rows):
    a, b = torch.randn(rows, 2000).to(BF16), torch.randn(2000, 48).to(BF16)
    own = limited() if name == "own" else matrix_units(name) if name == "mma" else None
    compiled, inputs = torch.compile(lambda a, b: (a @ b).T.float(), dynamic=False), (a.to("ocl"), b.to("ocl"))
    with own or limited(kind=name, matrix_units="none"), on_device_only():
        compiled(*inputs)
        with torch_ocl.profile() as profile:
            result = compiled(*inputs)
    assert [call.op for call in profile.calls if call.kernels] == ["ocl::wide_product"]
    assert result.stride() == (1, 48) and relative_error(result, (a.double() @ b.double()).T) < 1e-5
