"""MIOpenDriver's convolution flags, with its defaults."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from torch_ocl.cli import UsageError, output

if TYPE_CHECKING:
    from torch_ocl.conv import Problem

# Each is the short flag, the long one and the default.
_NUMBERS = """
    n batchsize 100, c in_channels 3, k out_channels 32, g group_count 1, _ spatial_dim 2,
    ! in_d 32, H in_h 32, W in_w 32, @ fil_d 3, y fil_h 3, x fil_w 3, $ pad_d 0, p pad_h 0, q pad_w 0,
    # conv_stride_d 1, u conv_stride_h 1, v conv_stride_w 1, ^ dilation_d 1, l dilation_h 1, j dilation_w 1,
    % trans_output_pad_d 0, Y trans_output_pad_h 0, X trans_output_pad_w 0, F forw 0, s search 0, i iter 10, V verify 1,
    b bias 0, Z tensor_vect 0, L vector_length 1
"""
_FILES = "d in_data, e weights, a in_bias, D dout_data"
_CASTS = "U in_cast_type, R wei_cast_type, T out_cast_type"
# None changes what is computed. MIOpenDriver itself always pads with zeros.
_IGNORED = """
    r pad_val, w wall, P printconv, o dump_output, G gpualloc, C verification_cache, N init_output_nan,
    & tuning_policy, M math_type, - gpubuffer_check, - use_hip_graph
"""
_CAST_NAMES = {"conv": "fp32", "convfp16": "fp16", "convbfp16": "bf16"}
_HELP = {
    "forw": "directions: 1 forward, 2 data, 4 weights, or a sum; 0 is all",
    "search": "1 times every config of every solver",
    "verify": "1 compares with float64",
    "bias": "1 adds a bias going forward, and sums its gradient going backward",
}
_LAYOUTS = ("NCHW", "NHWC", "NCDHW", "NDHWC")
_COMMAND = re.compile(r"conv(fp16|bfp16|fp64|fp32|int8|fp8|bfp8)?")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def parse(command: str, words: Sequence[str]) -> argparse.Namespace:
    """Whatever precedes a pasted line's own command is dropped. `warnings` lists what was ignored."""
    file_flags = [flag for short, name in _table(_FILES) for flag in (f"-{short}", f"--{name}")]
    words = [
        part
        for before, word in pairwise(["", *words])
        for part in ([word] if before in file_flags else word.replace("\\\n", " ").split())
    ]
    starts = (index for index, word in enumerate(words) if _COMMAND.fullmatch(word))
    takes_any_word = [[flag] for flag in ("-m", "--mode", *file_flags)]
    start = next((index for index in starts if words[index - 1 : index] not in takes_any_word), None)
    if start is not None:
        command, words = words[start], words[start + 1 :]
    flags = _parser(command).parse_args(words)
    flags.command = command
    ignored = (name for _, name in _table(_IGNORED) if getattr(flags, name) is not None)
    flags.warnings = [f"--{name} means nothing here, and is ignored" for name in ignored]
    if flags.in_bias and not flags.bias:
        flags.warnings.append("--in_bias is ignored without -b 1")
    return flags


def problems(flags: argparse.Namespace) -> list[Problem]:
    """One for each direction asked for."""
    from torch_ocl.conv import Problem
    from torch_ocl.conv.command_line import COMMANDS, DIRECTION_BITS

    if flags.command not in COMMANDS:
        raise UsageError(f"{flags.command} has no solvers; the choices are {', '.join(COMMANDS)}")
    for name, least, most in (("spatial_dim", 2, 3), ("forw", 0, 7), ("iter", 1, 10**6), ("group_count", 1, 2**31)):
        if not least <= getattr(flags, name) <= most:
            raise UsageError(f"--{name} is {getattr(flags, name)}; it must be from {least} to {most}")
    if (flags.tensor_vect, flags.vector_length) != (0, 1):
        raise UsageError("--tensor_vect and --vector_length ask for a vectorised layout, which no solver here reads")
    for _, name in _table(_CASTS):
        if getattr(flags, name) not in ("-1", _CAST_NAMES.get(flags.command)):
            raise UsageError(f"--{name} is {getattr(flags, name)}, but no solver here casts its operands")
    channels, filters, groups = flags.in_channels, flags.out_channels, flags.group_count
    if channels % groups or filters % groups:
        raise UsageError(f"{channels} input and {filters} output channels do not split into {groups} groups")

    def spatial(name: str) -> tuple[int, ...]:
        return tuple(getattr(flags, f"{name}_{axis}") for axis in "dhw"[-flags.spatial_dim :])

    is_transposed = flags.mode == "trans"
    padding = spatial("pad")
    if flags.pad_mode != "default" and not is_transposed and {1} in (set(spatial("dilation")), set(spatial("fil"))):
        dims = zip(spatial("in"), spatial("fil"), spatial("conv_stride"), strict=True)
        same = tuple(max(taps - (size % max(step, 1) or step), 0) // 2 for size, taps, step in dims)
        padding = same if flags.pad_mode == "same" else (0,) * flags.spatial_dim
    elif flags.pad_mode != "default":
        flags.warnings.append("--pad_mode is ignored with a dilation or -m trans")
    layouts = [layout.endswith("C") for layout in (flags.in_layout, flags.fil_layout, flags.out_layout) if layout]
    if len(set(layouts)) > 1:
        flags.warnings.append("all operands share one layout here, so all are channels-last")
    shared: dict[str, Any] = {
        "input": (flags.batchsize, channels, *spatial("in")),
        "weight": (
            *((channels, filters // groups) if is_transposed else (filters, channels // groups)),
            *spatial("fil"),
        ),
        "stride": spatial("conv_stride"),
        "padding": padding,
        "dilation": spatial("dilation"),
        "groups": groups,
        "transposed": is_transposed,
        "output_padding": spatial("trans_output_pad") if is_transposed else 0,
        "dtype": COMMANDS[flags.command],
        "channels_last": any(layouts),
    }
    return [Problem(**shared, direction=name) for name, bit in DIRECTION_BITS.items() if (flags.forw or 7) & bit]


def _table(text: str) -> list[list[str]]:
    return [entry.split() for entry in text.split(",")]


def _parser(command: str) -> argparse.ArgumentParser:
    usage = "%(prog)s [FLAG VALUE]...   or a whole MIOpenDriver line, in quotes"
    parser = _Parser(f"torch-ocl {command}", usage, "Finds, times and verifies one convolution.", allow_abbrev=False)
    for short, name, default in _table(_NUMBERS):
        help = f"{_HELP.get(name, '')} (default {default})".strip()
        parser.add_argument(f"-{short}", f"--{name}", type=int, default=int(default), metavar="N", help=help)
    parser.add_argument("-m", "--mode", type=str.lower, choices=("conv", "trans"), default="conv")
    parser.add_argument("-z", "--pad_mode", type=str.lower, choices=("default", "same", "valid"), default="default")
    for short, name in (("I", "in"), ("f", "fil"), ("O", "out")):
        parser.add_argument(f"-{short}", f"--{name}_layout", type=str.upper, choices=_LAYOUTS, metavar="NCHW|NHWC")
    parser.add_argument("-S", "--solution", default="-1", help="-1 runs Find, 0 immediate mode; or a solver's name")
    parser.add_argument("-t", "--time", metavar="N", help="accepted; times are always printed")
    parser.add_argument("--precision", type=str.lower, choices=("default", "high", "highest"), default="highest")
    output.add_json_flag(parser)
    for short, name in _table(_FILES):
        parser.add_argument(f"-{short}", f"--{name}", type=Path, metavar="FILE", help="raw values, in place of random")
    for short, name in _table(_CASTS):
        parser.add_argument(f"-{short}", f"--{name}", default="-1", help=argparse.SUPPRESS)
    for short, name in _table(_IGNORED):
        parser.add_argument(*[f"-{short}"] * (short != "-"), f"--{name}", help=argparse.SUPPRESS)
    return parser
