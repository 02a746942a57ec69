import pytest
import torch
from support import assert_matches_cpu

pytestmark = pytest.mark.slow


def test_histogram():
    x = torch.cat([torch.randn(50), torch.tensor([-1, 0, 0.5, 1, torch.nan, torch.inf])])
    assert_matches_cpu(torch.histogram, x, 4, range=(-1, 1))
    assert_matches_cpu(torch.histogram, x, torch.tensor([-1, 0, 0, 0.5, 3]))
    with pytest.raises(RuntimeError, match="not finite"):
        torch.histogram(x.to("ocl"), 4)


def test_weights_densities_and_several_dimensions():
    points, weight = torch.randn(3, 40, 2), torch.rand(3, 40)
    for x in (points, points[:0], torch.ones(3)):
        assert_matches_cpu(torch.histogram, x, 5)
    assert_matches_cpu(torch.histogram, points[..., 0], 5, weight=weight, density=True)
    assert_matches_cpu(torch.histogram, points, 5, out=(torch.empty(0), torch.empty(0)))
    for bins in (3, [2, 5], [torch.tensor([-1.0, 0, 2]), torch.tensor([0.0, 1])]):
        assert_matches_cpu(torch.histogramdd, points, bins, weight=weight, density=True)
