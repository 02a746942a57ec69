import diffusers
import pytest
import torch
from apps.tiny_models import paint, stable_diffusion
from quant import test_gguf_libraries
from support import relative_error

SCHEDULERS = [
    ("DDIMScheduler", {}),
    ("DDPMScheduler", {}),
    ("DEISMultistepScheduler", {}),
    ("DPMSolverMultistepScheduler", {"use_karras_sigmas": True}),
    ("DPMSolverMultistepScheduler", {"algorithm_type": "sde-dpmsolver++"}),
    ("DPMSolverSinglestepScheduler", {}),
    ("EulerAncestralDiscreteScheduler", {}),
    ("EulerDiscreteScheduler", {}),
    ("FlowMatchEulerDiscreteScheduler", {"shift": 3.0}),
    ("HeunDiscreteScheduler", {}),
    ("LCMScheduler", {}),
    ("LMSDiscreteScheduler", {}),
    ("PNDMScheduler", {"skip_prk_steps": True}),
    ("UniPCMultistepScheduler", {}),
    ("UniPCMultistepScheduler", {"solver_order": 3}),
]


@pytest.fixture(scope="module")
def cpus_picture():
    return paint(stable_diffusion())


@pytest.mark.parametrize(("name", "options"), SCHEDULERS, ids=str)
def test_scheduler(name, options):
    def denoise(device):
        scheduler, generator = getattr(diffusers, name)(**options), torch.Generator().manual_seed(0)
        scheduler.set_timesteps(6, device=device)
        x = torch.randn(1, 4, 8, 8, generator=generator).to(device)
        noisy = {"generator": generator} if "generator" in scheduler.step.__code__.co_varnames else {}
        for time in scheduler.timesteps:
            scaled = scheduler.scale_model_input(x, time) if hasattr(scheduler, "scale_model_input") else x
            x = scheduler.step(0.5 * scaled, time, x, **noisy).prev_sample
        return x

    result = denoise("ocl")
    assert result.is_ocl and relative_error(result, denoise("cpu")) < 1e-5


def test_flux_from_a_gguf_file_compiles(tmp_path):
    test_gguf_libraries.test_diffusers_multiplies_without_expanding(compiled=True, tmp_path=tmp_path)


def test_freeu(cpus_picture):
    pipeline = stable_diffusion()
    pipeline.enable_freeu(s1=0.9, s2=0.2, b1=1.5, b2=1.6)
    expected = paint(pipeline)
    assert relative_error(paint(pipeline.to("ocl")), expected) < 1e-4 < relative_error(expected, cpus_picture)


@pytest.mark.parametrize(
    "offload",
    [
        lambda pipeline: pipeline.enable_model_cpu_offload(),
        lambda pipeline: pipeline.enable_sequential_cpu_offload(),
        lambda pipeline: pipeline.enable_group_offload(torch.device("ocl"), num_blocks_per_group=1),
        lambda pipeline: pipeline.enable_group_offload(torch.device("ocl"), offload_type="leaf_level", use_stream=True),
    ],
    ids=["model", "sequential", "blocks", "leaves on a stream"],
)
def test_offload(offload, cpus_picture):
    offload(pipeline := stable_diffusion())
    for _ in range(2):
        picture = paint(pipeline)
        assert picture.is_ocl and relative_error(picture, cpus_picture) < 1e-4
    assert not pipeline.unet.conv_in.weight.is_ocl


@pytest.mark.parametrize(("machine", "device_map"), [("on_a_gpu", None), ("on_a_cpu", "ocl")])
def test_bitsandbytes(machine, device_map, request, tmp_path):
    from bitsandbytes.functional import dequantize_4bit

    request.getfixturevalue(machine)
    pipeline, config = stable_diffusion(), diffusers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    pipeline.unet.save_pretrained(tmp_path)
    options = {"quantization_config": config, "device_map": device_map, "torch_dtype": torch.float32}
    unet = diffusers.UNet2DConditionModel.from_pretrained(tmp_path, **options)
    packed = {name: weight for name, weight in unet.named_parameters() if hasattr(weight, "quant_state")}
    assert packed and all(weight.is_ocl for weight in unet.parameters())
    expanded = {name: dequantize_4bit(weight.data, weight.quant_state).cpu() for name, weight in packed.items()}
    pipeline.unet.load_state_dict(expanded, strict=False)
    expected = paint(pipeline)
    pipeline.unet = unet
    assert relative_error(paint(pipeline.to("ocl")), expected) < 1e-4
