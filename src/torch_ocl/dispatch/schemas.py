"""An op's schema, and how its in-place and out= forms relate to its functional one."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import torch

from torch_ocl.runtime import torch_internals
from torch_ocl.runtime.native import core

TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")

# Arguments that an op changes though its schema does not say so.
_UNDECLARED_MUTATIONS = dict.fromkeys(
    ("aten::native_batch_norm", "aten::batch_norm_update_stats"), ("running_mean", "running_var")
) | {"aten::_saturate_weight_to_fp16": ("weight",)}


class Op:
    def __init__(self, schema: torch.FunctionSchema) -> None:
        self.schema = schema
        self.base_name = schema.name  # "aten::add"
        self.name = f"{schema.name}.{schema.overload_name}".removesuffix(".")  # "aten::add.Tensor"
        self.arguments = schema.arguments
        aliases = (argument.alias_info for argument in self.arguments)
        self.written = [index for index, alias in enumerate(aliases) if alias and alias.is_write]
        self.outs = [index for index in self.written if self.arguments[index].kwarg_only]
        self.is_in_place = schema.name.endswith("_") and 0 in self.written

    @functools.cached_property
    def mutated(self) -> list[int]:
        undeclared = _UNDECLARED_MUTATIONS.get(self.base_name, ())
        return self.written + [index for index, argument in enumerate(self.arguments) if argument.name in undeclared]

    @functools.cached_property
    def generator(self) -> int | None:
        return next((index for index, argument in enumerate(self.arguments) if "Generator" in str(argument.type)), None)

    @functools.cached_property
    def is_random(self) -> bool:
        return self.generator is not None or self.has_tag(torch.Tag.nondeterministic_seeded)

    def has_tag(self, tag: torch.Tag) -> bool:
        return tag in torch_internals.op_tags(self.base_name, self.schema.overload_name)

    def is_named_in(self, names: Collection[str]) -> bool:
        """By its own name or its functional form's, with or without the overload."""
        return any(form and (form.name in names or form.base_name in names) for form in (self, self.functional))

    @property
    def destinations(self) -> list[int]:
        """The arguments that receive what the functional form returns."""
        return self.outs or ([0] if self.is_in_place else [])

    @functools.cached_property
    def functional(self) -> Op | None:
        """The overload that takes the same inputs and returns new tensors, if this one has destinations."""
        if not self.destinations:
            return None
        name = self.base_name
        if self.is_in_place:  # "add_" or "__ilshift__"
            name = name.replace("::__i", "::__") if name.endswith("__") else name.removesuffix("_")
        for candidate in map(Op, torch_internals.overload_schemas(name)):
            options = set(TENSOR_OPTIONS) - {argument.name for argument in self.arguments} if self.outs else set()
            returns_enough = len(candidate.schema.returns) == len(self.destinations)
            if not candidate.destinations and returns_enough and candidate._inputs(options) == self._inputs(set()):
                return candidate
        return None

    def call(self, values: Sequence[Any]) -> Any:
        """Calls the op through PyTorch's dispatcher, with every argument in the schema's order."""
        return core.call_op(self.base_name, self.schema.overload_name, values)

    def bind(self, values: Sequence[Any], form: Op) -> tuple[list[Any], dict[str, Any]]:
        """Positional and keyword arguments for this op, from the values of a call to `form`: itself or its form."""
        given = list(zip(form.arguments, values, strict=True))
        if form is not self:
            given = [pair for index, pair in enumerate(given) if index not in form.outs]
        own = {argument.name for argument in form.arguments}
        absent = {argument.name for argument in self.arguments if argument.name in TENSOR_OPTIONS} - own
        declared = [argument for argument in self.arguments if argument.name not in absent]
        pairs = list(zip(declared, (value for _, value in given), strict=True))
        keywords = {argument.name: value for argument, value in pairs if argument.kwarg_only}
        if "dtype" in absent:
            keywords["dtype"] = values[form.outs[0]].dtype
        return [value for argument, value in pairs if not argument.kwarg_only], keywords

    def _inputs(self, ignored: set[str]) -> list[str]:
        inputs = (argument for index, argument in enumerate(self.arguments) if index not in self.outs)
        return [str(argument.type) for argument in inputs if argument.name not in ignored]


def aten_names(*lines: str) -> frozenset[str]:
    """Qualifies names that spaces separate."""
    return frozenset(f"aten::{name}" for line in lines for name in line.split())


def find_op(name: str) -> Op:
    """Only ATen's ops are remembered: another library may destroy one, and define the name anew."""
    return _read_aten_op(name) if name.startswith("aten::") else _read_op(name)


def _read_op(name: str) -> Op:
    base_name, _, overload = name.partition(".")
    return Op(torch_internals.schema(base_name, overload))


_read_aten_op = functools.cache(_read_op)
