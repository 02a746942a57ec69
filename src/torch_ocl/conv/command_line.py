"""A convolution as a `torch-ocl conv` command, for logs."""

import torch

from torch_ocl.conv.geometry import Direction, Geometry
from torch_ocl.plan.settings import Precision

COMMANDS = {"conv": torch.float32, "convfp16": torch.float16, "convbfp16": torch.bfloat16, "convfp64": torch.float64}
DIRECTION_BITS: dict[Direction, int] = {"forward": 1, "backward_data": 2, "backward_weights": 4}


def command_line(geometry: Geometry, level: Precision) -> str:
    first, second, bit = geometry.input, geometry.output, DIRECTION_BITS[geometry.direction]
    sizes = zip(
        first[2:], second[2:], geometry.weight[2:], geometry.stride, geometry.padding, geometry.dilation, strict=True
    )
    spare = [
        size + 2 * pad - (outs - 1) * step - spread * (taps - 1) - 1 for size, outs, taps, step, pad, spread in sizes
    ]
    # Only a transposed convolution can leave room for another window.
    is_transposed = any(room >= step for room, step in zip(spare, geometry.stride, strict=True))
    if is_transposed:
        first, second, bit = second, first, {1: 2, 2: 1, 4: 4}[bit]
    words = [next(name for name, dtype in COMMANDS.items() if dtype == geometry.dtype)]
    words += [f"-n {first[0]} -c {first[1]} -k {second[1]} -g {geometry.groups}"]
    for flags, values in (
        ("--in_d -H -W", first[2:]),
        ("--fil_d -y -x", geometry.weight[2:]),
        ("--pad_d -p -q", geometry.padding),
        ("--conv_stride_d -u -v", geometry.stride),
        ("--dilation_d -l -j", geometry.dilation),
        *([("--trans_output_pad_d -Y -X", tuple(spare))] if is_transposed else []),
    ):
        words += [f"{flag} {value}" for flag, value in zip(flags.split()[-geometry.rank :], values, strict=True)]
    words += ["-m trans"] * is_transposed + ["--spatial_dim 3"] * (geometry.rank == 3)
    words += [f"--in_layout {'NDHWC' if geometry.rank == 3 else 'NHWC'}"] * geometry.channels_last
    words += [f"--precision {level}"] * (level != "highest")
    return " ".join(["torch-ocl", *words, f"-F {bit}"])
