import functools

import pytest
import torch
from support import assert_matches_cpu, on_device_only

ops = pytest.importorskip("torchvision.ops")


def random_boxes(count, extent):
    corners = torch.rand(count, 2) * extent - 3
    return torch.cat([corners, corners + torch.rand(count, 2) * 12], 1)


@pytest.mark.parametrize("count", [0, 1, 33, 2500])
def test_nms(kernel_kind, count):
    assert_matches_cpu(ops.nms, random_boxes(count, 60).round(), torch.randint(500, (count,)).float(), 0.2)


@pytest.mark.parametrize(("ratio", "aligned"), [(-1, False), (-1, True), (2, True)])
def test_roi_align(kernel_kind, ratio, aligned):
    regions = random_regions()
    x = torch.randn(2, 3, 9, 11, requires_grad=True)
    assert_matches_cpu(ops.roi_align, x, regions, (3, 2), 0.6, ratio, aligned, rtol=1e-5, atol=2e-5)


def test_a_region_of_no_image_raises():
    with pytest.raises(IndexError, match="batch index"):
        ops.roi_align(torch.ones(1, 1, 4, 4, device="ocl"), torch.tensor([[1.0, 0, 0, 2, 2]], device="ocl"), 2).cpu()


def random_regions(count=40):
    regions = torch.cat([torch.randint(2, (count, 1)), random_boxes(count, 20)], 1)
    regions[0, 1:] = torch.tensor([-90, -70, 80, 60])
    return regions


@pytest.mark.parametrize("name", ["roi_pool", pytest.param("ps_roi_align", marks=pytest.mark.slow)])
def test_other_pools(kernel_kind, name):
    x = torch.randn(2, 12, 11, 9).transpose(2, 3).requires_grad_()
    for regions in (random_regions(), torch.empty(0, 5)):
        assert_matches_cpu(getattr(ops, name), x, regions, (3, 2), 0.6, rtol=1e-5, atol=2e-5)


@pytest.mark.slow
def test_ps_roi_pool_and_the_transpose_of_it(kernel_kind):
    """At the image's far edges, the CPU's gradient is not that of its result."""
    x, regions = torch.randn(2, 6, 5, 4), random_regions()
    pool = functools.partial(ops.ps_roi_pool, output_size=(3, 2), spatial_scale=0.3)
    assert_matches_cpu(pool, x, regions)
    grad, ours = torch.randn(40, 1, 3, 2), x.to("ocl").requires_grad_()
    with on_device_only():
        pool(ours, regions.to("ocl")).backward(grad.to("ocl"))
    expected = [(pool(unit.view(x.shape), regions) * grad).sum() for unit in torch.eye(x.numel())]
    torch.testing.assert_close(ours.grad.cpu().flatten(), torch.stack(expected))


def deformable_inputs(images=3, spread=2.0):
    sizes = [(images, 36, 7, 6), (images, 36, 4, 6), (4, 18, 3, 2), (4,), (images, 18, 4, 6)]
    return [
        (torch.randn(own) * factor).requires_grad_() for own, factor in zip(sizes, (1, spread, 0.1, 1, 1), strict=True)
    ]


def deform(x, offsets, weight, bias=None, masks=None):
    return ops.deform_conv2d(x, offsets, weight, bias, (2, 1), (1, 1), (1, 2), masks)


def test_deform_conv2d(kernel_kind):
    for inputs in (deformable_inputs(), deformable_inputs(spread=0)):  # models start with offsets of zero
        assert_matches_cpu(deform, *inputs, rtol=1e-5, atol=3e-5)
    with pytest.raises(RuntimeError, match="offset"):
        ops.deform_conv2d(*(tensor.to("ocl") for tensor in inputs[:3]))


@pytest.mark.slow
def test_deform_conv2d_without_masks_in_parts_and_under_autocast(kernel_kind, monkeypatch):
    monkeypatch.setattr("torch_ocl.ops.vision.deformable._WORKSPACE", 11_000)
    for images in (5, 0):
        assert_matches_cpu(deform, *deformable_inputs(images)[:3], rtol=1e-5, atol=3e-5)
    x, offsets, weight = (tensor.detach() for tensor in deformable_inputs()[:3])
    with torch.autocast("ocl", torch.float16), on_device_only():
        actual = deform(x.to("ocl").half(), offsets.to("ocl").half(), weight.to("ocl"))
    torch.testing.assert_close(actual.cpu(), deform(x.half().float(), offsets.half().float(), weight).half())
