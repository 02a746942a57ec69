"""A first week's work on a modest card: times and peak memory, with fallback forbidden and random weights.

The device is limited to 4 GB, a 1 GiB buffer, 256 work-items, no fp64 and no matrix units. Needs transformers,
diffusers, peft and torchvision.
"""

import argparse
import gc
import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
from detector import Detector

import torch_ocl
from torch_ocl.cli import output

LIMITS = f"memory={4 * 10**9},largest_buffer={1 << 30},work_group=256,local_memory=32768,fp64=0,matrix_units=none,ptx=0"

Step = Callable[[], torch.Tensor]  # its result must be finite


def stable_diffusion(small: bool) -> Step:
    """Stable Diffusion 1.5 in float16: one picture of 512 x 512 from 20 guided steps, text encoder to decoder."""
    from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel

    width, layers, steps, side = (96, 1, 2, 16) if small else (768, 12, 20, 64)
    text_config = CLIPTextConfig(
        hidden_size=width, intermediate_size=4 * width, num_hidden_layers=layers, num_attention_heads=12
    )
    parts = (
        CLIPTextModel(text_config),
        UNet2DConditionModel(
            block_out_channels=(64,) * 4 if small else (320, 640, 1280, 1280), cross_attention_dim=width
        ),
        AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(32,) * 4 if small else (128, 256, 512, 512),
            layers_per_block=2,
        ),
    )
    text_encoder, unet, vae = (part.half().eval().to("ocl") for part in parts)
    scheduler = DDIMScheduler(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear")

    @torch.no_grad()
    def picture() -> torch.Tensor:
        text = text_encoder(torch.randint(text_config.vocab_size, (2, 77), device="ocl"))[0]
        latents = torch.randn(1, 4, side, side, device="ocl", dtype=torch.float16)
        scheduler.set_timesteps(steps, device="ocl")
        for timestep in scheduler.timesteps:
            plain, prompted = unet(torch.cat([latents] * 2), timestep, text).sample.chunk(2)
            latents = scheduler.step(plain + 7.5 * (prompted - plain), timestep, latents).prev_sample
        return vae.decode(latents / vae.config.scaling_factor).sample

    return picture


def lora(small: bool) -> Step:
    """One AdamW step of GPT-2 with rank-8 adapters, on 4 texts of 256 tokens."""
    from peft import LoraConfig, get_peft_model
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=1, n_embd=64, n_head=2) if small else GPT2Config()
    adapters = LoraConfig(r=8, lora_dropout=0.05, fan_in_fan_out=True, task_type="CAUSAL_LM")
    model = get_peft_model(GPT2LMHeadModel(config), adapters).to("ocl").train()
    tokens = torch.randint(config.vocab_size, (4, 8 if small else 256), device="ocl")
    return training_step(model, lambda: model(tokens, labels=tokens).loss)


def detector_prediction(small: bool) -> Step:
    """The boxes in one picture of 640 x 640, after non-maximum suppression."""
    model, pictures = Detector().to("ocl").eval(), torch.rand(1, 3, *[64 if small else 640] * 2, device="ocl")
    return torch.no_grad()(lambda: model.predict(pictures)[0])


def detector_training(small: bool) -> Step:
    """One AdamW step on 8 pictures of 640 x 640, with 10 boxes each."""
    batch, side = (2, 64) if small else (8, 640)
    model, pictures = Detector().to("ocl"), torch.rand(batch, 3, side, side, device="ocl")
    corners, sizes = torch.rand(2, batch, 10, 2, device="ocl") * side / 2
    boxes, labels = torch.cat([corners, corners + sizes], -1), torch.randint(80, (batch, 10), device="ocl")
    return training_step(model, lambda: model.loss(pictures, boxes, labels))


def training_step(model: torch.nn.Module, compute_loss: Step) -> Step:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 10.0)
        optimizer.step()
        return loss

    return step


def measure(prepare: Callable[[bool], Step], small: bool) -> list[str]:
    torch.manual_seed(0)
    torch.ocl.reset_peak_memory_stats()
    step, seconds = prepare(small), []
    for _ in range(4):
        start = time.perf_counter()
        result = step().detach().cpu()
        torch.ocl.synchronize()
        seconds.append(time.perf_counter() - start)
        if not result.isfinite().all():
            raise ArithmeticError("the result is not finite")
    peaks = (f"{peak / 1e6:.0f}" for peak in (torch.ocl.max_memory_allocated(), torch.ocl.max_memory_reserved()))
    return [f"{seconds[0]:.1f}", f"{statistics.median(seconds[1:]):.3g}", *peaks]


def main() -> None:
    jobs = {job.__name__: job for job in (stable_diffusion, lora, detector_prediction, detector_training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the jobs whose name contains one of these")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the script on a CPU")
    options = parser.parse_args()
    os.environ.setdefault("PYTORCH_OCL_LIMITS", LIMITS)  # read when the first device starts

    rows, failures = [], []
    for name, job in jobs.items():
        if any(part in name for part in options.names or [""]):
            try:
                with torch_ocl.fallback.forbid():
                    rows.append([name, *measure(job, options.small)])
            except (ArithmeticError, ImportError, RuntimeError) as error:
                failures.append(f"{name} failed: {error}")
            gc.collect()
            torch.ocl.empty_cache()
    title = f"{torch.ocl.get_device_name()}, limited to {os.environ['PYTORCH_OCL_LIMITS']}"
    output.print_table(("job", "first run, s", "later runs, s", "peak MB", "reserved MB"), rows, title)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
