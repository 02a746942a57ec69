"""Complex tensors in the skeletons, which compute with real numbers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.plan import Builder, Scalar, View

LIBRARY = "kernels/complex.cl"


def as_reals(tensor: View) -> View:
    """The numbers as they are stored. A complex tensor gains a last dimension, for its two parts."""
    return tensor.reinterpret(tensor.dtype.to_real())


def as_complex(pairs: View) -> View:
    """The inverse of `as_reals`."""
    strides = tuple(stride // 2 for stride in pairs.strides[:-1])
    return replace(pairs, dtype=pairs.dtype.to_complex(), sizes=pairs.sizes[:-1], strides=strides)


def map_complex(
    p: Builder,
    code: str,
    compute: torch.dtype,
    outputs: Mapping[str, View],
    inputs: Mapping[str, View | Scalar | complex],
    **arguments: Any,
) -> None:
    """As `map_elements`, for a complex `compute`. complex.cl has the functions that `code` may call.

    Inputs and complex outputs have type C, a vector of two T. Other outputs have type T. Lazy conjugation and negation
    are applied.
    """
    read: dict[str, View | Scalar | float] = {}
    written: dict[str, View] = {}
    before, after = [], []
    for name, value in inputs.items():
        if isinstance(value, View) and value.dtype.is_complex:
            read |= _stored(name, value)
            parts = f"(T)as_float2({name}_pair).x, (T)as_float2({name}_pair).y"
            parts = parts if value.dtype == torch.complex64 else f"{name}_real, {name}_imag"
        elif isinstance(value, complex) or isinstance(value, Scalar) and value.dtype.is_complex:
            read[f"{name}_real"], read[f"{name}_imag"] = (
                value.parts if isinstance(value, Scalar) else (value.real, value.imag)
            )
            parts = f"{name}_real, {name}_imag"
        else:
            read[f"{name}_real"] = value
            parts = f"{name}_real, (T)0"
        before.append(f"C {name} = {_with_bits(f'(C)({parts})', value)};")
    for name, tensor in outputs.items():
        if not tensor.dtype.is_complex:
            written[name] = tensor
            continue
        written |= _stored(name, tensor)
        before += [f"C {name};"] * (name not in inputs)
        after.append(f"{name} = {_with_bits(name, tensor)};")
        if tensor.dtype == torch.complex64:
            after.append(f"{name}_pair = as_long((float2)((float){name}.x, (float){name}.y));")
        else:
            after.append(f"{name}_real = {name}.x; {name}_imag = {name}.y;")
    pairs = [name for name in (*read, *written) if name.endswith("_pair")]
    code = " ".join([*before, code, *after])
    map_elements(p, code, compute.to_real(), written, read, own_type=pairs, includes=(LIBRARY,), **arguments)


def _stored(name: str, tensor: View) -> dict[str, View]:
    """complex64 travels as one word, so that a GPU's accesses are as wide as a real tensor's."""
    if tensor.dtype == torch.complex64:
        return {f"{name}_pair": tensor.reinterpret(torch.int64)}
    return {f"{name}_real": as_reals(tensor).select(-1, 0), f"{name}_imag": as_reals(tensor).select(-1, 1)}


def _with_bits(code: str, operand: View | Scalar | complex) -> str:
    if not isinstance(operand, View):
        return code
    return "-" * operand.is_neg + (f"conjugate({code})" if operand.is_conj else code)
