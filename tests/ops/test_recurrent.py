import pytest
import torch
from support import assert_matches_cpu
from torch.func import functional_call


@pytest.mark.parametrize("bias", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("cell", [torch.nn.LSTMCell, torch.nn.GRUCell])
def test_two_steps_of_a_cell(cell, bias):
    module = cell(9, 9, bias=bias)

    def two_steps(parameters, x):
        return functional_call(module, parameters, (x, functional_call(module, parameters, (x,))))

    assert_matches_cpu(two_steps, dict(module.named_parameters()), torch.randn(3, 9, requires_grad=True))
