"""The op behind users' kernels. Having a planner, it is replayed, profiled and captured like any other."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from torch_ocl.kernels.copy import contiguous, copy, zeros
from torch_ocl.plan import Builder, Declined, Kernel, Number, Scalar, View, planner
from torch_ocl.plan.layout import ceil_div
from torch_ocl.runtime import devices
from torch_ocl.runtime.compiler import compile_plan
from torch_ocl.runtime.parameters import Packer
from torch_ocl.runtime.programs import BuildError, WorkGroupError

_library = torch.library.Library("ocl", "FRAGMENT")
_library.define(
    "kernel(int variant, Tensor[] inputs, Tensor(a!)[] outputs, Scalar[] numbers, int[] items, int[] local) -> ()"
)
launch = torch.ops.ocl.kernel.default

_COMMENTS = re.compile(r"//.*|/\*[\s\S]*?\*/")
_USES_GROUPS = re.compile(r"\b(barrier|BARRIER|get_local_id|get_local_size|get_group_id|get_num_groups)\s*\(")


class Definition(NamedTuple):
    name: str
    outputs: tuple[str, ...]
    source: str
    header: str
    contiguous: bool


class Variant(NamedTuple):
    """A kernel, with what one call makes of its inputs."""

    definition: Definition
    tensors: tuple[str, ...]
    numbers: tuple[str, ...]
    constants: tuple[tuple[str, str], ...]


_numbers: dict[Variant, int] = {}
_variants: dict[int, Variant] = {}
_counter = itertools.count()


def number_of(variant: Variant) -> int:
    """A number keeps the source out of each call's signature."""
    number = _numbers.get(variant)
    if number is None:
        _variants[number := next(_counter)] = variant
        _numbers[variant] = number
    return number


@planner("ocl::kernel", takes_overlaps=True)
def plan_kernel(
    p: Builder,
    number: int,
    inputs: Sequence[View],
    outputs: Sequence[View],
    numbers: Sequence[Scalar],
    items: Sequence[int],
    local: Sequence[int],
) -> None:
    variant = _variants[number]
    definition = variant.definition
    try:
        _plan(p, variant, inputs, outputs, numbers, items, local)
        # Built here, since the router would take a failure for the driver's fault and look for a CPU kernel.
        compile_plan(p.finish(), devices.device(p.device_index), "ocl::kernel", p.device)
    except (Declined, ValueError) as cause:
        raise ValueError(f"Kernel {definition.name}: {cause}") from None
    except WorkGroupError as refusal:
        if not local:
            raise  # to be planned again for smaller groups
        raise ValueError(f"Kernel {definition.name}: the driver allows it {refusal.allowed} work-items") from None
    except BuildError as error:
        raise RuntimeError(_explain(definition, _with_users_places(error.driver_log, error.source))) from None


def _plan(
    p: Builder,
    variant: Variant,
    inputs: Sequence[View],
    outputs: Sequence[View],
    numbers: Sequence[Scalar],
    items: Sequence[int],
    local: Sequence[int],
) -> None:
    definition = variant.definition
    if any(output.is_expanded for output in outputs):
        raise ValueError("an output is expanded, so its elements share memory")
    group = _work_group(p, definition, items, local)
    seen = [contiguous(p, tensor) if definition.contiguous else tensor for tensor in (*inputs, *outputs)]
    # The launch has names of its own, so that none of the user's can mean something to Jinja.
    arguments: dict[str, Any] = {"ocl_items": None if local else (*items, 1, 1)[:3]}
    for slot, tensor in enumerate(seen):
        arguments |= {
            f"ocl_tensor{slot}": tensor if tensor.numel else zeros(p, [1], tensor.dtype),
            f"ocl_numel{slot}": tensor.numel,
            f"ocl_sizes{slot}": tensor.sizes,
            f"ocl_strides{slot}": tensor.strides,
        }
    real = torch.float64 if any(tensor.dtype == torch.float64 for tensor in seen) else torch.float32
    for slot, scalar in enumerate(numbers):
        arguments[f"ocl_number{slot}"] = Number(scalar, real if scalar.dtype.is_floating_point else torch.int64)
    kernel = Kernel("frontend/user_kernel.cl", kernel_name=definition.name, variant=variant)
    groups = [ceil_div(count, size) for count, size in zip(items, group, strict=True)]
    writes = [f"ocl_tensor{slot}" for slot in range(len(inputs), len(seen))]
    p.launch(kernel, groups, group, writes=writes, **arguments)
    if all(groups):
        packer = Packer.pack(p.launches[-1], "ocl::kernel")
        if (size := len(packer.packed) + 8 * len(packer.bindings)) > p.device.argument_bytes:
            raise ValueError(f"its arguments take {size} bytes, and the device allows {p.device.argument_bytes}")
    for output, written in zip(outputs, seen[len(inputs) :], strict=True):
        if written != output:
            copy(p, output, written)


def _work_group(p: Builder, definition: Definition, items: Sequence[int], local: Sequence[int]) -> Sequence[int]:
    if not local:
        if found := _USES_GROUPS.search(_COMMENTS.sub("", f"{definition.header}\n{definition.source}")):
            raise ValueError(f"it calls {found[1]}, so it needs a local_size")
        size = p.device.group_size
        return [size] if len(items) == 1 else [min(size, 32), max(size // 32, 1), 1][: len(items)]
    if len(local) != len(items) or any(count % size for count, size in zip(items, local, strict=True)):
        raise ValueError(f"global_size {list(items)} must be a multiple of local_size {list(local)}")
    if math.prod(local) > p.device.work_group:
        raise ValueError(f"local_size {list(local)} is over the device's {p.device.work_group} work-items")
    return local


def _with_users_places(driver_log: str, program: str) -> str:
    """Some compilers ignore #line directives, and count the whole program's lines."""
    directives = map(re.compile(r'#line 1 "(\w+)"').fullmatch, program.split("\n"))
    starts = {number: found[1] for number, found in enumerate(directives, 1) if found}

    def renamed(place: re.Match[str]) -> str:
        start = max((number for number in starts if number < int(place[2])), default=None)
        is_elsewhere = place[1] in starts.values() or place[1].endswith(".h")
        return place[0] if not start or is_elsewhere else f"{starts[start]}:{int(place[2]) - start}"

    return re.sub(r"([^\s:]+):(\d+)(?=:\d+)", renamed, driver_log)


def _explain(definition: Definition, driver_log: str) -> str:
    """The driver's errors, each with the user's line. The template's #line directives give the places."""
    parts = {"source": definition.source, "header": definition.header}
    errors = []
    for message in driver_log.splitlines():
        place = re.search(r"\b(source|header):(\d+):\d+", message)
        if place and "error" in message.lower():
            lines = parts[place[1]].split("\n")
            errors.append(f"{message.strip()}\n    {lines[min(int(place[2]), len(lines)) - 1].strip()}")
    return f"Kernel {definition.name} does not build:\n" + ("\n".join(errors) or driver_log)
