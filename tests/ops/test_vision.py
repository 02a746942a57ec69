import pytest
import torch
from support import assert_matches_cpu

ops = pytest.importorskip("torchvision.ops")


def random_boxes(count, extent):
    corners = torch.rand(count, 2) * extent - 3
    return torch.cat([corners, corners + torch.rand(count, 2) * 12], 1)


@pytest.mark.parametrize("count", [0, 1, 33, 2500])
def test_nms(kernel_kind, count):
    assert_matches_cpu(ops.nms, random_boxes(count, 60).round(), torch.randint(500, (count,)).float(), 0.2)


@pytest.mark.parametrize(("ratio", "aligned"), [(-1, False), (-1, True), (2, True)])
def test_roi_align(kernel_kind, ratio, aligned):
    regions = torch.cat([torch.randint(2, (40, 1)), random_boxes(40, 20)], 1)
    regions[0, 1:] = torch.tensor([-90, -70, 80, 60])
    x = torch.randn(2, 3, 9, 11, requires_grad=True)
    assert_matches_cpu(ops.roi_align, x, regions, (3, 2), 0.6, ratio, aligned, rtol=1e-5, atol=2e-5)


def test_a_region_of_no_image_raises():
    with pytest.raises(IndexError, match="batch index"):
        ops.roi_align(torch.ones(1, 1, 4, 4, device="ocl"), torch.tensor([[1.0, 0, 0, 2, 2]], device="ocl"), 2).cpu()
