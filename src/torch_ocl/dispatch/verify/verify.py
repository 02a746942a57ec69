"""The VERIFY key: runs a call on the CPU too, and compares what it returns and changes."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch

from torch_ocl.dispatch import compound, kernel
from torch_ocl.dispatch.call import Call
from torch_ocl.dispatch.fallback import fallback, host_kernels
from torch_ocl.dispatch.fallback.staging import Staging
from torch_ocl.dispatch.keys import Key, exclude
from torch_ocl.dispatch.locations import user_location
from torch_ocl.dispatch.schemas import Op
from torch_ocl.dispatch.text import describe_tensors
from torch_ocl.dispatch.values import map_tensors, tensors_in
from torch_ocl.dispatch.verify import mismatches, tolerances
from torch_ocl.dispatch.verify.outcomes import Outcome, outcome
from torch_ocl.plan import Settings
from torch_ocl.plan.dtypes import compute_dtype
from torch_ocl.runtime import torch_internals
from torch_ocl.runtime.environment import log
from torch_ocl.runtime.native import core

_DISTURBED_RUNS = 3
_ATTENTION = "aten::_scaled_dot_product_"  # random only with dropout
_ROUGH_ON_THE_CPU = ("aten::_standard_gamma_grad", "aten::_dirichlet_grad")  # fitted curves, right to a few digits
# bitsandbytes' kernels for the CPU choose 8-bit codes from a coarse table, and bound a step by another norm.
_OTHER_ON_THE_CPU = ("ocl::bnb_quantize_blockwise", "ocl::bnb_optimizer_update_")


def route(call: Call) -> Any:
    """An op that the CPU cannot check passes down, and any ops that it is written in are checked instead."""
    op, state = call.op, call.settings
    runs_on_device = Key.KERNEL in call.keys and kernel.entry(op) or Key.COMPOUND in call.keys and compound.entry(op)
    return call.handled_by(lambda values: _verify(op, values, state)) if runs_on_device and entry(op) else None


def entry(op: Op) -> str | None:
    is_random = op.is_random and not op.base_name.startswith(_ATTENTION)
    has_reference = host_kernels.find(op) and not op.base_name.startswith(_ROUGH_ON_THE_CPU + _OTHER_ON_THE_CPU)
    is_checkable = has_reference and not is_random and (op.schema.returns or op.mutated)
    return "compares with the CPU" if is_checkable else None


def _verify(op: Op, values: list[Any], state: Settings) -> Any:
    with exclude(Key.VERIFY):
        if core.is_capturing():  # nothing is computed yet
            return op.call(values)
        if any(argument.name == "dropout_p" and value for argument, value in zip(op.arguments, values, strict=True)):
            return op.call(values)
        with exclude(Key.PROFILE), torch_internals.plain_ops():
            inputs = fallback.stage(op, values).values
        result = op.call(values)
        if any(tensor.is_nested for tensor in tensors_in(result)):
            return result
        with exclude(Key.PROFILE), torch_internals.plain_ops():
            host_values, host_result = Staging([values, result]).values
            actual = outcome(op, host_values, host_result)
            if (problem := _compare(op, inputs, actual, state)) and not _is_fault_of_cpu(op, inputs, actual, state):
                raise _mismatch(op, values, inputs, problem)
    return result


def _is_fault_of_cpu(op: Op, inputs: list[Any], actual: Outcome, state: Settings) -> bool:
    """Some of its kernels sum in 16 bits, as embedding's backward does. Some misread unusual strides, as batch norm's
    backward does with one channels-last image."""
    has_16_bits = any(compute_dtype(tensor.dtype) != tensor.dtype for tensor in tensors_in(inputs))
    if has_16_bits and _agrees_in_float32(op, inputs, actual, state):
        log.info("the CPU's %s agrees with the device only in float32", op.name)
        return True
    if (
        op.mutated
        or op.base_name in fallback.READ_WHOLE_STORAGES
        or all(tensor.is_contiguous() for tensor in tensors_in(inputs))
    ):
        return False
    if _compare(op, map_tensors(torch.Tensor.contiguous, inputs), actual, state):
        return False
    log.info("the CPU's %s agrees with the device only on contiguous inputs", op.name)
    return True


def _agrees_in_float32(op: Op, inputs: list[Any], actual: Outcome, state: Settings) -> bool:
    try:
        narrow, wide = _on_cpu(op, inputs), _on_cpu(op, inputs, lambda x: x.to(compute_dtype(x.dtype)))
    except (RuntimeError, IndexError, ValueError, TypeError):
        return False
    tolerance = tolerances.relative_tolerance(op, [tensor.dtype for tensor in tensors_in(inputs)], state)
    return narrow.keys() <= actual.keys() & wide.keys() and not any(
        tolerances.difference(actual[name], wide[name].to(theirs.dtype), tolerance, list)
        for name, theirs in narrow.items()
    )


def _compare(op: Op, inputs: list[Any], actual: Outcome, state: Settings) -> str | None:
    try:
        expected = _on_cpu(op, inputs)
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        # Newer versions also raise NotImplementedError for calls that no device may accept.
        is_missing = isinstance(error, NotImplementedError) and "is not supported" not in str(error)
        if is_missing or "not implemented for" in str(error):
            log.info("cannot verify %s: %s", op.name, error)
            return None
        return f"the device accepts it, but the CPU raises {type(error).__name__}: {error}"
    tolerance = tolerances.relative_tolerance(
        op, [tensor.dtype for tensor in [*tensors_in(inputs), *expected.values()]], state
    )

    @functools.cache
    def disturbed_outcomes() -> list[Outcome]:
        disturb = functools.partial(tolerances.disturbed, tolerance=tolerance, generator=torch.Generator())
        try:
            return [_on_cpu(op, inputs, disturb) for _ in range(_DISTURBED_RUNS)]
        except RuntimeError:  # the disturbance took an input out of the op's domain
            return []

    def variants(name: str) -> list[torch.Tensor]:
        return [disturbed[name] for disturbed in disturbed_outcomes() if name in disturbed]

    for name, theirs in expected.items():
        if name not in actual:
            return f"{name} is missing"
        if problem := tolerances.difference(actual[name], theirs, tolerance, functools.partial(variants, name)):
            return f"{name} {problem}"
    return None


def _on_cpu(op: Op, inputs: list[Any], change: Callable[[torch.Tensor], torch.Tensor] | None = None) -> Outcome:
    """Leaves `inputs` as they are."""
    originals = tensors_in(inputs)
    copies = copy.deepcopy([tensor.detach() for tensor in originals]) if op.mutated else originals
    by_id = {id(old): change(new) if change else new for old, new in zip(originals, copies, strict=True)}
    values = map_tensors(lambda tensor: by_id[id(tensor)], inputs)
    run = host_kernels.find(op)
    assert run
    return outcome(op, values, run(values))


def _mismatch(op: Op, values: list[Any], inputs: list[Any], problem: str) -> mismatches.MismatchError:
    location = str(user_location())
    try:
        path = mismatches.save(op, values, inputs)
        advice = f"torch_ocl.replay_mismatch({str(path)!r}) reproduces it."
    except (OSError, RuntimeError) as error:
        path, advice = None, f"Its inputs could not be saved: {error}."
    return mismatches.MismatchError(
        f"{op.name}({describe_tensors(inputs)}) at {location}: {problem}.\n"
        f"{advice} PYTORCH_OCL_FALLBACK_OP={op.name} runs the op on the CPU.",
        op.name,
        location,
        path,
    )
