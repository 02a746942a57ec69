"""Answers `scaled_dot_product_attention`'s question: fused kernels, or PyTorch's formula in plain ops?"""

from typing import Any

import torch
from torch.nn.attention import SDPBackend

from torch_ocl.attention.problem import obstacle
from torch_ocl.plan import decomposition, routine
from torch_ocl.runtime import torch_internals

MATH, FUSED = SDPBackend.MATH.value, SDPBackend.OVERRIDEABLE.value


# A routine, since a plan's signature does not hold what `sdpa_kernel` allows. csrc/attention_choice.h keeps the last
# answer, and must know of all that decides it.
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
    if obstacle(query, key, value, mask, dropout_p) or not torch_internals.is_fused_attention_enabled():
        return MATH
    if not enable_gqa and key.shape[1] not in (1, query.shape[1]):
        return MATH  # which raises
    if key.shape[2] == 1 and (query.requires_grad or key.requires_grad):
        return MATH  # their gradients are then zero, where the fused kernels would leave rounding errors
    return FUSED


@decomposition("_fused_sdp_choice")
def choose_math(*_: Any, **__: Any) -> int:
    return MATH
