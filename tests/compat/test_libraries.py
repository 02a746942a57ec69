"""The libraries themselves, which take long to import."""

import copy

import pytest
import torch
from torch import nn

pytestmark = [pytest.mark.slow, pytest.mark.libraries]


def test_peft_loads_an_adapter_on_either_device(tmp_path):
    peft = pytest.importorskip("peft")
    base, x = nn.Sequential(nn.Linear(4, 4)), torch.randn(2, 4)
    trained = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(target_modules=["0"], init_lora_weights=False))
    trained.save_pretrained(tmp_path)
    for device in ("cpu", "ocl"):
        resumed = peft.PeftModel.from_pretrained(copy.deepcopy(base).to(device), tmp_path, is_trainable=True)
        assert {parameter.device.type for parameter in resumed.parameters()} == {device}
        torch.testing.assert_close(resumed(x.to(device)).cpu(), trained(x))


@pytest.mark.parametrize("offload", [{"offload_type": "leaf_level"}, {"num_blocks_per_group": 1}], ids=str)
@torch.no_grad()
def test_diffusers_offloads_on_a_side_stream(offload):
    diffusers = pytest.importorskip("diffusers")
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    model = diffusers.UNet2DModel(block_out_channels=(64, 256), layers_per_block=1, **blocks).eval()
    x = torch.randn(1, 3, 8, 8)
    expected = model(x, 5).sample
    model.enable_group_offload(torch.device("ocl"), use_stream=True, **offload)
    for _ in range(3):
        torch.testing.assert_close(model(x.to("ocl"), 5).sample.cpu(), expected, rtol=1e-4, atol=1e-4)
