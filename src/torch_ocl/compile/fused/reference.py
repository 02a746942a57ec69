"""Runs a program in PyTorch's ops on the CPU, for `verify()` and for the reported fallback."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_ocl.compile.fused.formulas import Call, Operand
from torch_ocl.compile.fused.program import from_text
from torch_ocl.plan.dtypes import compute_dtype


def run(
    program: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], sizes: Sequence[int], numbers: Sequence[Any]
) -> None:
    """Every value is a matrix that broadcasts to the rows by their length."""
    memory = [_flat(tensor) for tensor in (*inputs, *outputs)]
    values: list[Any] = []
    stores = []
    for kind, operands, dtype, detail, _ in from_text(program):
        given = [values[operand] for operand in operands]
        if dtype is None:
            values.append(_index(kind, detail, sizes, *given))
        elif kind == "store":
            stores.append((memory[detail], given))
            values.append(None)
        else:
            source = memory[detail] if kind == "load" else numbers[detail] if kind == "number" else detail
            values.append(_value(kind, dtype, source, sizes, *given))
    for target, given in stores:
        index, value, *mask = torch.broadcast_tensors(*given)
        chosen = mask[0] if mask else ...
        target[index[chosen]] = value[chosen].to(target.dtype)


def _flat(tensor: Tensor) -> Tensor:
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize - tensor.storage_offset()], [1])


def _matrix(number: Any, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.tensor([[number]], dtype=torch.float64 if isinstance(number, float) else None, device="cpu").to(dtype)


def _index(kind: str, detail: Any, sizes: Sequence[int], *given: Tensor) -> Tensor:
    match kind:
        case "row":
            return torch.arange(sizes[0], device="cpu")[:, None]
        case "position":
            return torch.arange(sizes[1], device="cpu")[None]
        case "integer" | "size":
            return _matrix(detail if kind == "integer" else sizes[detail])
        case "sum":
            return functools.reduce(torch.add, given)
        case "product":
            return given[0] * given[1]
        case "quotient":
            return given[0] // given[1]
        case "remainder":
            return given[0] % given[1]
        case "coordinate":
            return given[0] // given[1] % given[2]
    return given[0].long()


def _value(kind: str, dtype: torch.dtype, detail: Any, sizes: Sequence[int], *given: Any) -> Any:
    compute = compute_dtype(dtype)
    match kind:
        case "constant" | "number":
            return _matrix(detail, dtype).to(compute)
        case "load":
            return detail[given[0] * given[1] if len(given) > 1 else given[0]].to(compute)
        case "index_value" | "cast":
            return given[0].to(dtype).to(compute)
        case "call":
            return _call(Call.from_text(detail), dtype, given).to(compute)
        case "reduce":
            return _reduce(detail, given[0].to(compute).expand(sizes[:2]))
        case "field":
            return given[0][detail].to(compute)
        case "trial":
            return _trials(int(given[0].flatten()[0]), int(given[1].flatten()[0]), given[2], detail)
    if given[0].any():
        raise IndexError("index out of range")
    return None


def _call(call: Call, dtype: torch.dtype, given: Sequence[Tensor]) -> Tensor:
    values = iter(given)

    def operand(rank: str, declared: torch.dtype) -> Any:
        value = next(values).to(declared if dtype == torch.bool else compute_dtype(declared))
        if rank == "tensor" or value.numel() != 1:
            return value
        return value.item() if rank == "number" else value.reshape(())

    return torch.atleast_2d(call.run(*(operand(*x) for x in call.arguments if isinstance(x, Operand))))


def _reduce(kind: str, x: Tensor) -> dict[str, Tensor]:
    if kind != "moments":
        return {kind: getattr(x, {"largest": "amax", "smallest": "amin"}.get(kind, kind))(1, keepdim=True)}
    mean = x.double().mean(1, keepdim=True)
    return {"mean": mean, "squares": (x - mean).square().sum(1, keepdim=True), "count": _matrix(x.shape[1])}


def _trials(seed: int, offset: int, elements: Tensor, threshold: int) -> Tensor:
    """As philox.cl and trials.cl draw them."""
    element: Any = elements.numpy().astype(np.uint64)
    low: Any = np.uint64(0xFFFFFFFF)
    half = np.uint64(32)

    def word(draw: int) -> Any:
        counter, keys = np.uint64((offset + draw) % 2**64), np.array([seed, seed >> 32]) & 0xFFFFFFFF
        a, b, c, d = counter & low, counter >> half, element // 4 & low, element // 4 >> half
        for step in range(10):
            first, second = np.uint64(0xD2511F53) * a, np.uint64(0xCD9E8D57) * c
            key_low, key_high = (keys + step * np.array([0x9E3779B9, 0xBB67AE85])).astype(np.uint64) & low
            a, b, c, d = second >> half ^ b ^ key_low, second & low, first >> half ^ d ^ key_high, first & low
        return np.choose((element % 4).astype(np.intp), (a, b, c, d))

    return torch.from_numpy((word(0) >> np.uint64(1) << half | word(1)) < np.uint64(threshold))
