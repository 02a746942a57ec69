"""torchvision's models, small."""

import pytest
import torch
from models.comparison import assert_trains_as_on_cpu, call, without_dropout
from support import on_device_only
from torch import nn

torchvision = pytest.importorskip("torchvision")
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "shufflenet_v2_x0_5", "squeezenet1_1"])
def test_classifier(name):
    model = without_dropout(torchvision.models.get_model(name, num_classes=10))
    assert_trains_as_on_cpu(model, call, torch.randn(4, 3, 64, 64))


@pytest.fixture
def mask_rcnn():
    detection = torchvision.models.detection
    backbone = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Conv2d(8, 8, 2, 2))
    backbone.out_channels = 8
    return detection.MaskRCNN(
        backbone,
        min_size=64,
        max_size=96,
        rpn_anchor_generator=detection.rpn.AnchorGenerator([(16, 32)], [(0.5, 1.0)]),
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 3, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(72, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
        mask_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 4, 2),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(8, [8], 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(8, 8, 3),
        rpn_post_nms_top_n_train=20,
        rpn_post_nms_top_n_test=20,
        # The samplers then take every box, so that their random order changes nothing.
        rpn_batch_size_per_image=10000,
        box_batch_size_per_image=10000,
    )


def test_mask_rcnn_trains(mask_rcnn):
    pictures = [torch.rand(3, 60, 80), torch.rand(3, 70, 50)]
    boxes = torch.tensor([[5.0, 8, 31, 42], [21, 19, 47, 53]])
    targets = [
        {"boxes": boxes, "labels": torch.tensor([1, 2]), "masks": torch.randint(2, (2, *picture.shape[1:])).byte()}
        for picture in pictures
    ]
    assert_trains_as_on_cpu(mask_rcnn, call, pictures, targets)


@torch.no_grad()
def test_mask_rcnn_detects(mask_rcnn):
    picture = torch.rand(3, 60, 80)
    expected = mask_rcnn.eval()([picture])
    with on_device_only():
        actual = mask_rcnn.to("ocl")([picture.to("ocl")])
    assert len(expected[0]["boxes"]) > 5
    torch.testing.assert_close(actual, expected, check_device=False, rtol=1e-4, atol=1e-4)
