"""Answers `scaled_dot_product_attention`'s question: fused kernels, or PyTorch's formula in plain ops?"""

from typing import Any

import torch

from torch_ocl.attention.problem import obstacle
from torch_ocl.plan import decomposition, routine

MATH, FUSED = torch._C._SDPBackend.MATH.value, torch._C._SDPBackend.OVERRIDEABLE.value


# A routine, since a plan's signature does not hold what `sdpa_kernel` allows.
@routine("_fused_sdp_choice")
def choose(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> int:
    if obstacle(query, key, value, mask, dropout_p) or _wants_math():
        return MATH
    if not enable_gqa and key.shape[1] not in (1, query.shape[1]):
        return MATH  # which raises
    if key.shape[2] == 1 and (query.requires_grad or key.requires_grad):
        return MATH  # their gradients are then zero, where the fused kernels would leave rounding errors
    return FUSED


@decomposition("_fused_sdp_choice")
def choose_math(*_: Any, **__: Any) -> int:
    return MATH


def _wants_math() -> bool:
    """Asking for any fused back end, such as CUDA's flash attention, gets ours."""
    return not (
        torch._C._get_overrideable_sdp_enabled()
        or torch._C._get_flash_sdp_enabled()
        or torch._C._get_mem_efficient_sdp_enabled()
        or torch._C._get_cudnn_sdp_enabled()
    )
