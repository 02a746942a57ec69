"""The observer of quantization-aware training: it follows a tensor's range, chooses a grid, and rounds to it."""

import math

import torch
from torch import Tensor

from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.ops.decompositions.fake_quantization import round_to_grid
from torch_ocl.plan import Builder, Scalar, View, require, routine
from torch_ocl.runtime.launcher import run

# The switches are read here, so that no step waits for the device. The constants are PyTorch's.
_UPDATE = """
    if (observes) {
      least = isinf(least) ? seen_least : least + rate * (seen_least - least);
      most = isinf(most) ? seen_most : most + rate * (seen_most - most);
    }
    if (rounds) {
      const T below = fmax(-least, 0), above = fmax(most, 0), steps = (T)high - low;
      const bool is_centred = is_symmetric && below > 0 && above > 0;
      const T half_steps = floor(steps / 2);
      scale = is_centred ? fmax(below / (half_steps + 1), above / half_steps) * ((2 * half_steps + 1) / steps)
                         : (below + above) / steps;
      T origin = is_centred ? ((T)low + high) / 2 : low + below / (below + above) * steps;
      if (isinf(1 / scale)) {
        scale = 0.1f;
        origin = is_centred ? origin : abs(low) < abs(high) ? low : high;
      }
      scale = fmax(scale, 6.1e-5f);
      zero = rint(fmin(fmax(origin, (T)low), (T)high));
    }"""


@routine("_fused_moving_avg_obs_fq_helper")
def observe_and_round(
    x: Tensor,
    observes: Tensor,
    rounds: Tensor,
    least: Tensor,
    most: Tensor,
    scale: Tensor,
    zero: Tensor,
    rate: float,
    low: int,
    high: int,
    axis: int,
    by_channel: bool,
    is_symmetric: bool,
) -> tuple[Tensor, Tensor]:
    require(x.is_floating_point() and x.numel() and low < high, "expected floats and a grid that is not empty")
    require(observes.numel() == rounds.numel() == 1 and axis < max(x.ndim, 1), "expected two switches and an axis")
    require(not by_channel or -x.ndim <= axis < x.ndim, "the axis is out of range")
    channels, state = x.size(axis) if by_channel else 1, (least, most, scale, zero)
    if by_channel and not least.numel():
        for tensor, first in zip(state, (math.inf, -math.inf, 1, 0), strict=True):
            tensor.resize_(channels).fill_(first)
    require(all(tensor.numel() == channels and tensor.ndim <= 1 for tensor in state), "each channel needs one grid")
    seen = (x.movedim(axis, 0) if by_channel else x).reshape(channels, -1).aminmax(dim=1)
    switches = [switch.reshape(()).to(x.device) for switch in (observes, rounds)]
    moving = torch.tensor(rate, dtype=torch.float32, device="cpu")
    run(update_grids, *(tensor.view(channels) for tensor in state), *seen, *switches, moving, low, high, is_symmetric)
    shape = [-1, *[1] * (x.ndim - axis % x.ndim - 1)] if by_channel else []
    rounded, inside = round_to_grid(x, scale.view(shape).float(), zero.view(shape), low, high)
    is_off = switches[1] == 0
    return x.where(is_off, rounded), inside | is_off


def update_grids(
    p: Builder,
    least: View,
    most: View,
    scale: View,
    zero: View,
    seen_least: View,
    seen_most: View,
    observes: View,
    rounds: View,
    rate: Scalar,
    low: int,
    high: int,
    is_symmetric: bool,
) -> None:
    state = {"least": least, "most": most, "scale": scale, "zero": zero}
    inputs = state | {"seen_least": seen_least, "seen_most": seen_most, "observes": observes, "rounds": rounds}
    map_elements(
        p, _UPDATE, torch.float32, state, {**inputs, "rate": rate}, low=low, high=high, is_symmetric=int(is_symmetric)
    )
