"""The two networks of a latent diffusion model, in tiny configs."""

import pytest
import torch
from models.comparison import assert_trains_as_on_cpu

diffusers = pytest.importorskip("diffusers")
pytestmark = pytest.mark.slow

WIDTHS = {"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 4}


def test_unet():
    model = diffusers.UNet2DConditionModel(
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=16,
        attention_head_dim=2,
        **WIDTHS,
    )
    inputs = torch.randn(2, 4, 8, 8), torch.tensor([3, 50]), torch.randn(2, 5, 16)
    assert_trains_as_on_cpu(model, lambda model, *inputs: model(*inputs).sample, *inputs)


def test_vae():
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    model = diffusers.AutoencoderKL(**blocks, **WIDTHS)
    assert_trains_as_on_cpu(model, lambda model, pictures: model(pictures).sample, torch.randn(2, 3, 16, 16))
