import itertools

import pytest
import torch
from support import assert_matches_cpu


def observe(batches, switches, grid, axis, is_symmetric):
    least, most = (batches.new_full([0] if axis >= 0 else [], bound) for bound in (torch.inf, -torch.inf))
    state = least, most, batches.new_ones(1), batches.new_zeros(1, dtype=torch.int32)
    results = []
    for x, (observes, rounds) in zip(batches, switches, strict=True):
        out = torch.fused_moving_avg_obs_fake_quant(
            x, observes, rounds, *state, 0.3, *grid, axis, axis >= 0, is_symmetric
        )
        results += [out, *(tensor.clone() for tensor in state if rounds)]
    return results


@pytest.mark.parametrize("axis", [-1, pytest.param(0, marks=pytest.mark.slow)])
def test_observers_choose_the_cpus_grids(axis):
    x, switches = torch.randn(4, 3, 4, 5), torch.tensor([[1, 0], [1, 1], [0, 1], [1, 1]])
    grids = [(0, 255), (-128, 127), (-127, 127), (0, 127), (0, 15)]
    for batches, grid, is_symmetric in itertools.product([x, x.abs(), -x.abs(), 0 * x, x / 1e4], grids, (False, True)):
        assert_matches_cpu(observe, batches.clone().requires_grad_(), switches, grid, axis, is_symmetric)


@pytest.mark.slow
def test_channels_may_lie_along_any_axis_as_on_cuda():
    x, switches = torch.randn(1, 3, 4, 5), torch.ones(1, 2, dtype=torch.int64)
    out, *state = observe(x.to("ocl"), switches.to("ocl"), (0, 255), 1, False)
    expected = observe(x.transpose(1, 2), switches, (0, 255), 0, False)
    torch.testing.assert_close([out.transpose(0, 1), *state], expected, check_device=False)
