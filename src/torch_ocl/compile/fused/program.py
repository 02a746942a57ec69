"""A fused kernel as text, which holds nothing of the device and lies in Inductor's cache.

It works on `rows` by `length` elements, and reduces along the rows. Each instruction makes one value from earlier ones:

    row, position                 an element's indices
    integer, size                 an index that is a constant, or one of the call's sizes
    sum, product, quotient, remainder
    coordinate (flat, stride, size)
    indirect (value, size)        a value that is known to lie in [0, size), as an index
    index_value (index)
    constant, number              a number that is a constant, or one of the call's
    load (index, mask?)           of the tensor that the detail numbers; one on the host is a number
    cast (value)                  it rounds, though other results of 16 bits keep a float's precision
    call (values)                 a pointwise op, as formulas.Call describes it
    reduce (value), field (reduce)
    trial (seed, offset, index)   whether eager's dropout drops this element
    store (index, value, mask?), check (is_bad)
"""

import json
from typing import Any, NamedTuple

import torch


class Instruction(NamedTuple):
    kind: str
    operands: tuple[int, ...] = ()
    dtype: torch.dtype | None = None  # None for an index
    detail: Any = None
    is_per_row: bool = False  # of a store or check that happens even in an empty row


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_text(program: list[Instruction]) -> str:
    """It leaves out defaults, since the text is hashed on every call."""
    lines = []
    for kind, operands, dtype, detail, is_per_row in program:
        count = 5 if is_per_row else 4 if detail is not None else 3 if dtype else 2
        lines.append([kind, operands, dtype and dtype_name(dtype), detail, is_per_row][:count])
    return json.dumps(lines, separators=(",", ":"))


def from_text(text: str) -> list[Instruction]:
    parsed = (Instruction(*row) for row in json.loads(text))
    return [
        row._replace(operands=tuple(row.operands), dtype=row.dtype and getattr(torch, str(row.dtype))) for row in parsed
    ]
