"""`torch_ocl.kernel`: a user's OpenCL C as a function of tensors."""

import math
import operator
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import torch

_RESERVED = ("global_size", "local_size", "constants", "arguments")  # the last is in the generated signature
_TYPES_OF_OTHERS = ("index", "size", "ptrdiff", "event", "sampler", "divisor", "philox")
Size = int | Sequence[int]


class UserKernel:
    """Call it with each input and output by name. It writes to the outputs and returns nothing."""

    def __init__(
        self, name: str, inputs: Sequence[str], outputs: Sequence[str], source: str, header: str, contiguous: bool
    ) -> None:
        from torch_ocl.frontend import user_kernel_op  # with the planners, which `import torch_ocl` need not wait for

        if isinstance(inputs, str) or isinstance(outputs, str):
            raise TypeError("inputs and outputs must be lists of names")
        self.name, self.inputs, self.outputs = name, tuple(inputs), tuple(outputs)
        self._names = {*inputs, *outputs}
        _check_names([name])
        _check_names([*inputs, *outputs])
        if not outputs:
            raise ValueError(f"Kernel {name} needs at least one output")
        if taken := self._names.intersection(_RESERVED):
            raise ValueError(f"Kernel {name}: the name {min(taken)!r} is reserved")
        self._op = user_kernel_op
        self._definition = user_kernel_op.Definition(name, self.outputs, _tidy(source), _tidy(header), contiguous)

    def __repr__(self) -> str:
        return f"torch_ocl.kernel({self.name!r}, inputs={list(self.inputs)}, outputs={list(self.outputs)})"

    def __call__(
        self,
        /,
        *,
        global_size: Size | None = None,
        local_size: Size | None = None,
        constants: Mapping[str, float] | None = None,
        **arguments: Any,
    ) -> None:
        if arguments.keys() != self._names:
            raise TypeError(f"Kernel {self.name} takes {[*self.inputs, *self.outputs]}, but got {list(arguments)}")
        tensors = {name: arguments[name] for name in self.inputs if isinstance(arguments[name], torch.Tensor)}
        numbers = {name: arguments[name] for name in self.inputs if name not in tensors}
        outputs = [arguments[name] for name in self.outputs]
        for name in (*tensors, *self.outputs):
            self._check_tensor(name, arguments[name])
        for name, number in numbers.items():
            if not isinstance(number, int | float):
                raise TypeError(f"Kernel {self.name}: {name} must be a tensor, an int or a float, not {number!r}")
        if constants:
            _check_names([*self._names, *constants])
        is_double = any(tensor.dtype == torch.float64 for tensor in (*tensors.values(), *outputs))
        literals = tuple((name, _literal(name, value, is_double)) for name, value in (constants or {}).items())
        variant = self._op.number_of(self._op.Variant(self._definition, tuple(tensors), tuple(numbers), literals))
        items = _dimensions("global_size", outputs[0].numel() if global_size is None else global_size, least=0)
        local = [] if local_size is None else _dimensions("local_size", local_size, least=1)
        self._op.launch(variant, list(tensors.values()), outputs, list(numbers.values()), items, local)

    def _check_tensor(self, name: str, tensor: Any) -> None:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"Kernel {self.name}: the output {name} must be a tensor, not {tensor!r}")
        if name in _TYPES_OF_OTHERS:
            raise ValueError(f"Kernel {self.name}: rename the tensor {name}, since the type {name}_t is taken")
        if tensor.device.type != "ocl" or tensor.layout != torch.strided or tensor.is_nested:
            raise ValueError(
                f"Kernel {self.name}: {name} must be a dense tensor on ocl, not {tensor.layout} on {tensor.device}"
            )
        if tensor.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(
                f"Kernel {self.name}: {name} requires a gradient, and a kernel records none. "
                "Wrap the call in torch.library.custom_op, or detach the tensor."
            )


def kernel(
    name: str,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str],
    source: str,
    header: str = "",
    contiguous: bool = True,
) -> UserKernel:
    """Makes a kernel from its body in OpenCL C. The signature is generated from the arguments of each call.

    header: functions and macros that the body uses.
    contiguous: whether the body sees contiguous copies of tensors that are not. Otherwise it must use their strides.
    """
    return UserKernel(name, inputs, outputs, source, header, contiguous)


def _tidy(source: str) -> str:
    """As read from any editor's file, or typed in an indented string."""
    return textwrap.dedent(source.removeprefix("\ufeff").replace("\r\n", "\n"))


def _check_names(names: Sequence[str]) -> None:
    for name in names:
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
            raise ValueError(f"{name!r} is no name in OpenCL C: use a letter, then letters, digits or underscores")
        if names.count(name) > 1:
            raise ValueError(f"{name!r} is named twice. A kernel may read its outputs, so list such a tensor there.")


def _literal(name: str, value: float, is_double: bool) -> str:
    if isinstance(value, int):
        return f"({int(value)})"
    if not isinstance(value, float):
        raise TypeError(f"The constant {name} must be an int, a float or a bool, not {value!r}")
    if math.isfinite(value):
        return f"({float(value)!r}{'' if is_double else 'f'})"
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "(-INFINITY)"


def _dimensions(option: str, size: Size, least: int) -> list[int]:
    sizes = list(map(operator.index, size if isinstance(size, Sequence) else [size]))
    if not 1 <= len(sizes) <= 3 or min(sizes) < least:
        raise ValueError(f"{option} must be one to three integers of at least {least}, not {size!r}")
    return sizes
