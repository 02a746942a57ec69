"""One step of each model, at its real sizes. Layers that repeat are fewer, and no weight has a value."""

from collections.abc import Callable
from typing import Any

import diffusers
import torch
import torch.nn.functional as F
import transformers

from torch_ocl import quant
from torch_ocl.gemm.packed import find_format
from torch_ocl.linalg import spectral
from torch_ocl.runtime.launcher import run


def resnet_50() -> None:
    config = transformers.ResNetConfig(num_labels=1000, depths=[2, 2, 2, 2])
    model = _on_device(lambda: transformers.ResNetForImageClassification(config))
    pictures, labels = torch.empty(32, 3, 224, 224, device="ocl"), torch.empty(32, dtype=torch.long, device="ocl")
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    model(pictures, labels=labels).loss.backward()
    optimizer.step()


def gpt_2() -> None:
    model = _on_device(lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1)))
    tokens = torch.empty(2, 1024, dtype=torch.long, device="ocl")
    optimizer = torch.optim.AdamW(model.parameters())
    for is_mixed in (False, True):
        with torch.autocast("ocl", torch.bfloat16, enabled=is_mixed):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
    optimizer.step()


@torch.no_grad()
def unet() -> None:
    """Stable Diffusion 1.5's."""
    model = _on_device(lambda: diffusers.UNet2DConditionModel(cross_attention_dim=768, layers_per_block=1).half())
    latents, text = (torch.empty(sizes, dtype=torch.half, device="ocl") for sizes in ((2, 4, 64, 64), (2, 77, 768)))
    model(latents, torch.empty(1, device="ocl"), text)


@torch.no_grad()
def llama() -> None:
    """Llama 3 8B reads a prompt, and decodes a token."""
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
    config = transformers.LlamaConfig(num_hidden_layers=1, **sizes)
    model = _on_device(lambda: transformers.LlamaForCausalLM(config).half())
    prompt = model(torch.empty(1, 512, dtype=torch.long, device="ocl"), logits_to_keep=1)
    model(prompt.logits.argmax(-1), cache=prompt.cache)


def packed_weights() -> None:
    """Llama 3 8B's largest layer, in a format of each alignment and one with a table."""
    for format, rows in (("q4_k", 1), ("q4_k", 4), ("q6_k", 1), ("mxfp4", 1)):
        blocks = torch.empty(find_format(format).bytes_for(4096 * 14336), dtype=torch.uint8, device="ocl")
        weight = quant.PackedWeight(blocks, format, (4096, 14336))
        quant.linear(torch.empty(rows, 14336, dtype=torch.half, device="ocl"), weight)
    weight.dequantize(torch.half)


def layers() -> None:
    """The gradients that the models leave out: of Llama's wide heads, of 16-bit convolution, and of softmax."""
    for dtype in (torch.float32, torch.half):
        heads = torch.empty(1, 32, 1024, 128, dtype=dtype, device="ocl", requires_grad=True)
        F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).backward(heads.detach())
        heads.flatten(2, 3).view(-1, 1024).softmax(-1).backward(heads.detach().view(-1, 1024))
    for size in (64, 128):  # a mask and dropout take the most registers
        heads, mask = (torch.empty(1, 8, 256, width, device="ocl", requires_grad=True) for width in (size, 256))
        F.scaled_dot_product_attention(heads, heads, heads, mask, dropout_p=0.1).backward(heads.detach())
    for size, dtype in (64, torch.float), (128, torch.half):  # with a table of the blocks that the mask hides
        heads = torch.empty(1, 32, 1024, size, dtype=dtype, device="ocl", requires_grad=True)
        shared = torch.empty(1024, 1024, dtype=dtype, device="ocl")
        F.scaled_dot_product_attention(heads, heads, heads, shared).backward(heads.detach())
    layer = _on_device(lambda: torch.nn.Conv2d(128, 128, 3, padding=1).half().to(memory_format=torch.channels_last))
    pictures = torch.empty(32, 128, 28, 28, dtype=torch.half, device="ocl", memory_format=torch.channels_last)
    layer(pictures.requires_grad_()).backward(pictures.detach())


def signals() -> None:
    """Whisper's spectrogram and its inverse, a picture's spectrum, long and prime lengths, and complex arithmetic."""
    audio, window = torch.empty(16, 480_000, device="ocl"), torch.empty(400, device="ocl")
    spectrogram = torch.stft(audio, 400, 160, window=window, return_complex=True)
    torch.fft.irfft((spectrogram * spectrogram.conj() / spectrogram).log().exp(), dim=1)
    torch.fft.irfft2(torch.fft.rfft2(torch.empty(16, 1024, 1024, device="ocl")))
    for sizes in ((1, 1 << 24), (8192, 1009)):
        torch.fft.fft(torch.empty(sizes, dtype=torch.complex64, device="ocl")).abs()


def factorisations() -> None:
    """The SVD and eigh are planned directly, since their ops would look at the results."""
    large, small, tiny = (torch.empty(1, size, size, device="ocl") for size in (1024, 160, 4))
    for function in (torch.linalg.inv_ex, torch.linalg.cholesky_ex, torch.linalg.qr, torch.linalg.det):
        function(large)
    torch.linalg.inv_ex(tiny)
    for matrices in (small, tiny):
        run(spectral.eigh, matrices, True)
        run(spectral.svd, matrices, matrices.shape[-1])


def compiled() -> None:
    """What lies between the products of those models, fused, with its gradients."""

    def transformer(x: Any, residual: Any, weight: Any, cos: Any) -> Any:
        residual = residual + F.dropout(x, 0.1)
        normal = F.layer_norm(residual, weight.shape, weight, weight).to(x.dtype)
        first, second = x.unflatten(1, (-1, 64)).chunk(2, -1)
        rotated = torch.cat([-second, first], -1) * cos
        return (
            residual,
            normal,
            rotated,
            F.rms_norm(x, weight.shape) * F.silu(x),
            F.gelu(x, approximate="tanh").T.contiguous(),
        )

    def pictures(x: Any, residual: Any, weight: Any) -> Any:
        normal = F.batch_norm(x, None, None, weight, weight, training=True)
        return (normal + residual).relu(), F.silu(F.group_norm(residual.float(), 32, weight, weight))

    def trained(*sizes: int, dtype: torch.dtype = torch.half, **options: Any) -> torch.Tensor:
        return torch.empty(sizes, dtype=dtype, device="ocl", requires_grad=True, **options)

    def step(function: Callable[..., Any], *inputs: torch.Tensor) -> None:
        outputs = torch.compile(function, dynamic=False, options={"joint_graph_constant_folding": False})(*inputs)
        torch.autograd.backward(outputs, [output.detach() for output in outputs])

    weight = trained(768, dtype=torch.float)
    step(transformer, trained(2048, 768), trained(2048, 768, dtype=torch.float), weight, trained(2048, 1, 64).detach())
    for layout in (torch.contiguous_format, torch.channels_last):
        step(pictures, *(trained(32, 768, 14, 14, memory_format=layout) for _ in range(2)), weight)
    labels = torch.empty(2048, dtype=torch.long, device="ocl")
    step(lambda logits, labels: [F.cross_entropy(logits.float(), labels)], trained(2048, 50257), labels)


def _on_device(make: Callable[[], Any]) -> Any:
    with torch.device("meta"):
        model = make()
    return model.to_empty(device="ocl")


WORKLOADS = (resnet_50, gpt_2, unet, llama, packed_weights, layers, signals, factorisations, compiled)
