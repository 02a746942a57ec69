"""PyTorch's own tools, on the device."""

import pytest
import torch
from support import on_device_only
from torch import func, nn
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_activation_checkpointing_repeats_the_dropout(use_reentrant):
    x = torch.ones(100, device="ocl", requires_grad=True)
    with on_device_only():
        y = checkpoint(lambda x: nn.functional.dropout(x), x, use_reentrant=use_reentrant)
        y.backward(torch.ones_like(y))
    assert x.grad.tolist() == y.tolist() and set(y.tolist()) == {0, 2}


def cubes(x):
    return (x * x * x).sum()


@pytest.mark.parametrize(
    "transformed",
    [func.grad(cubes), func.vmap(func.grad(cubes)), func.hessian(cubes), lambda x: func.jvp(cubes, (x,), (x,))[1]],
    ids=["grad", "vmap", "hessian", "jvp"],
)
def test_function_transforms(transformed):
    x = torch.randn(2, 3)
    with on_device_only():
        result = transformed(x.to("ocl"))
    assert result.is_ocl
    torch.testing.assert_close(result.cpu(), transformed(x))


def test_safetensors(tmp_path):
    from safetensors.torch import load_model, save_model

    model, blank = nn.Linear(3, 2).to("ocl"), nn.Linear(3, 2).to("ocl")
    save_model(model, tmp_path / "model.safetensors")
    load_model(blank, tmp_path / "model.safetensors")
    assert blank.weight.is_ocl and blank.weight.tolist() == model.weight.tolist()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
def test_a_traced_model_follows_new_inputs():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv2d(3, 4, 3)

        def forward(self, x):
            assert torch.equal(x[:, :1], x[:, :1])  # an op that the tracer does not record
            return self.conv(x).relu()

    model, x = Net(), torch.randn(2, 3, 6, 7)
    expected = model(x)
    can_check = torch.ocl.get_device_properties().fp64  # the tracer compares its outputs in float64
    with on_device_only():
        traced = torch.jit._trace.trace(model.to("ocl"), torch.randn(1, 3, 5, 9).to("ocl"), check_trace=can_check)
        torch.testing.assert_close(traced(x.to("ocl")).cpu(), expected)


def test_data_parallel_takes_a_batch_from_the_cpu():
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    expected = model(x)
    actual = nn.DataParallel(model.to("ocl"))(x)
    assert actual.is_ocl
    torch.testing.assert_close(actual.cpu(), expected)
