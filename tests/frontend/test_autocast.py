import copy
import re

import pytest
import torch
from support import on_device_only, relative_error
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from torch_ocl.runtime.limits import limited

half, single = torch.float16, torch.float32


def test_the_ops_with_a_policy_are_cudas():
    having = torch._C._dispatch_get_registrations_for_dispatch_key
    ours, cudas = {name for name in having("AutocastPrivateUse1") if name.startswith("aten::")}, having("AutocastCUDA")
    assert ours == {name for name in cudas if re.match("aten::(?!.*(cudnn|miopen))", name)}


@pytest.mark.parametrize(
    "function, dtype",
    [
        (lambda low, wide: wide @ wide, half),
        (lambda low, wide: F.linear(low, wide, None), half),
        (lambda low, wide: torch.einsum("ij,jk", low, wide), half),
        (lambda low, wide: F.conv1d(wide[None], wide[..., None]), half),
        (lambda low, wide: wide.double() @ wide.double(), torch.float64),
        (lambda low, wide: torch.mm(wide, wide, out=wide.clone()), single),
        (lambda low, wide: low.exp(), single),
        (lambda low, wide: low**2, single),
        (lambda low, wide: F.layer_norm(low, [4]), single),
        (lambda low, wide: torch.ops.aten.norm.Scalar(low), single),
        (lambda low, wide: low.softmax(0), single),
        (lambda low, wide: low.sum(), single),
        (lambda low, wide: low.sum(dtype=half), half),
        (lambda low, wide: low.long().sum(), torch.int64),
        (lambda low, wide: torch.addcmul(low, low, low), half),
        (lambda low, wide: torch.dot(low[0], wide[0]), single),
        (lambda low, wide: low.relu(), half),
    ],
)
def test_result_dtypes(function, dtype):
    with FakeTensorMode(), torch.autocast("ocl"):  # the casts come before any kernel, so none need be built
        wide = torch.empty(4, 4, device="ocl")
        assert function(wide.half(), wide).dtype == dtype


def test_cpu_tensors_are_left_alone():
    with torch.autocast("ocl"):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == single


def test_binary_cross_entropy_is_refused_as_on_cuda():
    x = torch.ones(2, device="ocl")
    with torch.autocast("ocl"), pytest.raises(RuntimeError, match="unsafe to autocast"):
        F.binary_cross_entropy(x, x)


@pytest.mark.parametrize("cache_enabled, casts", [(True, 1), (False, 3)])
def test_a_weight_is_cast_once(cache_enabled, casts):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments, keywords):
            ops.append(op)
            return op(*arguments, **keywords)

    ops, weight = [], torch.ones(4, 4, device="ocl", requires_grad=True)
    x = torch.ones(4, 4, device="ocl", dtype=half)
    with torch.autocast("ocl", cache_enabled=cache_enabled), Recorder():
        x @ weight @ weight @ weight
    assert ops.count(torch.ops.aten._to_copy.default) == casts


def test_gradients_are_float32_and_near_the_exact_ones():
    exact, x = nn.Linear(16, 8), torch.randn(32, 16)
    model = copy.deepcopy(exact).to("ocl")
    (exact(x) ** 2).sum().backward()
    with on_device_only():
        with torch.autocast("ocl", torch.bfloat16):
            loss = (model(x.to("ocl")) ** 2).sum()
        loss.backward()
    assert model.weight.grad.dtype == single
    assert 1e-4 < relative_error(model.weight.grad, exact.weight.grad) < 1e-2


@pytest.mark.parametrize("fp64", [True, False])
def test_the_grad_scaler_skips_an_overflow_then_steps(fp64):
    weight = torch.ones(4, 4, device="ocl", requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.125), torch.amp.GradScaler("ocl", init_scale=2.0**14)
    history = []
    for _ in range(2):
        optimizer.zero_grad()
        with on_device_only(), limited(fp64=fp64):
            with torch.autocast("ocl"):
                loss = (torch.ones_like(weight) @ weight).sum()
            scaler.scale(loss).backward()  # each gradient is 4 times the scale, and float16 ends below 2**16
            scaler.step(optimizer)
            scaler.update()
        history.append((weight[0, 0].item(), scaler.get_scale()))
    assert history == [(1, 2**13), (0.5, 2**13)]
