"""A pointwise op as data, and the planner that follows from it."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from torch_ocl.kernels.complex import map_complex
from torch_ocl.kernels.pointwise import map_elements
from torch_ocl.kernels.promotion import elementwise_output, floating, result_type
from torch_ocl.plan import Builder, Failure, Scalar, View, planner, require
from torch_ocl.plan.dtypes import compute_dtype

MATH = "ops/pointwise/math.cl"
ZERO_CHECK = "if (b == 0) RAISE(by_zero); "


class Takes(enum.Flag):
    """The dtypes that an op computes in. Any other is an error, unless the op is TO_FLOAT."""

    BOOL = enum.auto()
    INTEGERS = enum.auto()
    FLOATS = enum.auto()
    TO_FLOAT = enum.auto()  # integers and bool become the default dtype
    BITS = BOOL | INTEGERS
    NUMBERS = INTEGERS | FLOATS
    ALL = BOOL | INTEGERS | FLOATS

    @staticmethod
    def of(dtype: torch.dtype) -> "Takes":
        return Takes.FLOATS if dtype.is_floating_point else Takes.BOOL if dtype == torch.bool else Takes.INTEGERS


@dataclass(frozen=True)
class Formula:
    """Called with a builder and the op's arguments, it plans the op.

    `signature` names the arguments in the schema's order. One marked * has no say in the result's dtype. `code` is a
    C expression of them, or statements that set `out`. They have type T, which may be a vector of floats: choose with
    `?:`, not `if`. math.cl has the helper functions.
    """

    signature: str
    code: str
    takes: Takes = Takes.TO_FLOAT
    integer: str = ""  # the code for integers and bool, where it differs
    boolean: str = ""
    complex: str = ""  # the code for complex dtypes, with the type and functions of kernels/complex.cl
    is_predicate: bool = False
    same_dtype: bool = False  # tensors of different dtypes are an error
    rounds: str = ""  # arguments that PyTorch rounds to fp16 or bf16 first; other numbers keep fp32's precision
    divides: bool = False  # an integer `b` must not be zero
    library: str = ""  # a template of further functions, which take no vectors
    check: Callable[..., None] | None = None  # given the computing dtype and the arguments

    def __call__(self, p: Builder, *values: Any, **keywords: Any) -> View:
        values = (*values, *keywords.values())
        dtype = self.dtype(*values)
        operands = (value for value in values if isinstance(value, View | Scalar))
        shaping = [value for value in operands if isinstance(value, View) or value in self._promoted(values)]
        out = elementwise_output(p, torch.bool if self.is_predicate else dtype, *shaping)
        return self.write(p, out, dtype, *values)

    def dtype(self, *values: Any) -> torch.dtype:
        """The dtype to compute in."""
        promoted = self._promoted(values)
        dtype = result_type(*promoted)
        require(not self.same_dtype or all(operand.dtype == dtype for operand in promoted), "the dtypes differ")
        if self.takes is Takes.TO_FLOAT or dtype.is_complex:
            dtype = floating(dtype)
        else:
            require(Takes.of(dtype) & self.takes, f"it does not take {dtype}")
        if self.check:
            self.check(dtype, *values)
        return dtype

    def write(self, p: Builder, out: View, dtype: torch.dtype, *values: Any) -> View:
        inputs = {}
        for name, value in zip(self.signature.split(", "), values, strict=True):
            if name.startswith("*") and isinstance(value, Scalar):
                p.check_fits(value, compute_dtype(dtype))
            inputs[name.removeprefix("*")] = value
        if dtype.is_complex:
            require(self.complex, "it does not take complex numbers")
            map_complex(p, self._statements(dtype), dtype, {"out": out}, inputs)
            return out
        may_fail = self.divides and not dtype.is_floating_point
        map_elements(
            p,
            ZERO_CHECK * may_fail + self._statements(dtype),
            dtype,
            {"out": out},
            inputs,
            includes=(MATH, self.library) if self.library else (MATH,),
            vectors=not self.library,
            rounded=self.rounds.split(", "),
            by_zero=Failure("ZeroDivisionError", is_index_error=False) if may_fail else None,
        )
        return out

    @property
    def casts_output(self) -> bool:
        """PyTorch lets `out=` have another dtype wherever the op promotes."""
        operands = sum(not name.startswith("*") for name in self.signature.split(", "))
        return not self.same_dtype and (operands > 1 or self.takes is Takes.TO_FLOAT)

    def _promoted(self, values: tuple[Any, ...]) -> list[View | Scalar]:
        return [value for name, value in zip(self.signature.split(", "), values, strict=True) if name[0] != "*"]

    def _statements(self, dtype: torch.dtype) -> str:
        by_kind = {Takes.BOOL: self.boolean or self.integer, Takes.INTEGERS: self.integer}
        code = self.complex if dtype.is_complex else by_kind.get(Takes.of(dtype)) or self.code
        if code.endswith(";"):
            return code
        return f"out = ({code}) ? (T)1 : (T)0;" if self.is_predicate else f"out = {code};"


def pointwise(ops: str, *fields: Any, casts_output: bool | None = None, **options: Any) -> Formula:
    """Registers a Formula for the ops, whose names are separated by spaces."""
    formula = Formula(*fields, **options)
    casts_output = formula.casts_output if casts_output is None else casts_output
    return planner(*ops.split(), host_scalars=True, casts_output=casts_output)(formula)


def pointwise_planner(ops: str, casts_output: bool = True) -> Callable[..., Any]:
    """Registers a function that chooses among Formulas."""
    return planner(*ops.split(), host_scalars=True, casts_output=casts_output)
