"""The steps of `nn.SyncBatchNorm`, between which it exchanges statistics. PyTorch has no CPU kernels for them."""

import torch
from torch import Tensor

from torch_ocl.ops.normalization.batch_norm import batch_dims
from torch_ocl.plan import decomposition
from torch_ocl.plan.dtypes import compute_dtype


@decomposition("batch_norm_stats")
def statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(x.to(compute_dtype(x.dtype)), batch_dims(x), correction=0)
    return mean, (variance + eps).rsqrt()


@decomposition("batch_norm_gather_stats_with_counts")
def join_statistics(
    x: Tensor,
    means: Tensor,
    rstds: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = counts.to(means.dtype).view(-1, 1)
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    # A process with an empty batch sends zeros.
    squares = (counts * (rstds.pow(-2) - eps + (means - mean).square())).where(counts > 0, 0).sum(0)
    for running, latest in ((running_mean, mean), (running_variance, squares / (total - 1))):
        if running is not None:
            running.copy_(running.to(latest.dtype).lerp(latest, momentum))
    return mean, (squares / total + eps).rsqrt()


@decomposition("batch_norm_elemt")
def normalise(x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, rstd: Tensor, eps: float) -> Tensor:
    scaled = (x - _by_channel(mean, x)) * _by_channel(rstd if weight is None else rstd * weight, x)
    return (scaled if bias is None else scaled + _by_channel(bias, x)).to(x.dtype)


@decomposition("batch_norm_backward_reduce")
def gradient_sums(
    grad: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None, *wanted: bool
) -> tuple[Tensor | None, ...]:
    plain = grad.to(compute_dtype(grad.dtype)).sum(batch_dims(x))
    centred = (grad * (x - _by_channel(mean, x))).sum(batch_dims(x))
    dtype = mean.dtype if weight is None else weight.dtype
    for_input, for_weight, for_bias = wanted
    return (
        *((plain, centred) if for_input else (None, None)),
        (centred * rstd).to(dtype) if for_weight else None,
        plain.to(dtype, copy=True) if for_bias else None,
    )


@decomposition("batch_norm_backward_elemt")
def input_gradient(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    factors = mean, plain / total, centred * rstd.square() / total, rstd if weight is None else rstd * weight
    mean, shift, slope, scale = (_by_channel(factor, x) for factor in factors)
    return ((grad - shift - (x - mean) * slope) * scale).to(x.dtype)


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.view(-1, *[1] * (x.ndim - 2))
