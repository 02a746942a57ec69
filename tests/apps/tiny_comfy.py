"""A script that writes random weights into a ComfyUI base folder, given ComfyUI's folder and that one.

ComfyUI knows Stable Diffusion 1.5 by its widths, so those are the real ones. The UNet has a single level.
"""

import sys
from pathlib import Path

import gguf
import torch
from safetensors.torch import save_file

UNET = {"in_channels": 4, "out_channels": 4, "model_channels": 320, "channel_mult": [1], "num_res_blocks": [1]}
UNET |= {"transformer_depth": [1], "transformer_depth_output": [0, 0], "transformer_depth_middle": 1, "num_heads": 8}
UNET |= {"context_dim": 768, "use_spatial_transformer": True, "legacy": False, "image_size": 32}
VAE = {"double_z": True, "z_channels": 4, "resolution": 256, "in_channels": 3, "out_ch": 3, "ch": 128}
VAE |= {"ch_mult": [1, 2, 4, 4], "num_res_blocks": 2, "attn_resolutions": [], "dropout": 0.0}


def random_weights(model):
    def like(name, weight):
        if weight.ndim > 1:
            return torch.randn(weight.shape) * weight[0].numel() ** -0.5
        return torch.ones(weight.shape) if name.endswith("weight") else torch.randn(weight.shape) / 20

    return {name: like(name, weight).half() for name, weight in model.state_dict().items()}


def write_gguf(weights, path):
    """Q8_0 and Q4_0 in turn for the linear layers."""
    writer = gguf.GGUFWriter(path, "sd1")
    for index, (name, weight) in enumerate(weights.items()):
        if weight.ndim == 2:
            kind = [gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0][index % 2]
            writer.add_tensor(name, gguf.quants.quantize(weight.float().numpy(), kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(comfyui, base):
    sys.path.insert(0, comfyui)
    from comfy.cli_args import args

    args.cpu = True
    from comfy.ldm.models.autoencoder import AutoencoderKL
    from comfy.ldm.modules.diffusionmodules.openaimodel import UNetModel
    from comfy.sd1_clip import SDClipModel

    torch.manual_seed(0)
    unet = random_weights(UNetModel(**UNET))
    lora = {
        f"diffusion_model.middle_block.1.transformer_blocks.0.attn1.to_v.lora_{side}.weight": torch.randn(shape) / 4
        for side, shape in (("up", (320, 4)), ("down", (4, 320)))
    }
    files = {
        "diffusion_models": unet,
        "text_encoders": random_weights(SDClipModel().transformer),
        "vae": random_weights(AutoencoderKL(ddconfig=VAE, embed_dim=4)),
        "loras": lora,
    }
    for name, weights in files.items():
        (folder := Path(base, "models", name)).mkdir(parents=True)
        save_file(weights, folder / "tiny.safetensors")
    write_gguf(unet, Path(base, "models/diffusion_models/tiny.gguf"))


if __name__ == "__main__":
    main(*sys.argv[1:])
