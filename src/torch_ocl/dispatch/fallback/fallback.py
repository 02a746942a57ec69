"""The FALLBACK key: runs an op on the CPU, and says so."""

import time
from contextlib import nullcontext
from typing import Any

import torch

from torch_ocl.dispatch.call import Call, Handler
from torch_ocl.dispatch.fallback import generators, host_kernels, reports
from torch_ocl.dispatch.fallback.causes import EXPLICIT, Cause, keep_on_cpu
from torch_ocl.dispatch.fallback.staging import Staging
from torch_ocl.dispatch.keys import Key, active_keys
from torch_ocl.dispatch.schemas import Op
from torch_ocl.dispatch.text import describe_tensors
from torch_ocl.dispatch.values import is_sparse, map_tensors, tensors_in
from torch_ocl.runtime import settings, torch_internals
from torch_ocl.runtime.native import core

READ_WHOLE_STORAGES = ("aten::as_strided_copy", "aten::as_strided_scatter", "ocl::fused")
_RESULTS_KEPT_ON_HOST = {"aten::_pack_padded_sequence": 1}  # as on CUDA
_CPU = torch.device("cpu")


def route(call: Call) -> Any:
    op, cause, is_invalid = call.op, cause_of(call), call.invalid is not None
    return call.handled_by(lambda values: fall_back(op, values, cause, is_invalid))


def entry(op: Op) -> str | None:
    return "the CPU" if host_kernels.find(op) else None


def cause_of(call: Call) -> Cause:
    if reason := call.invalid or call.declined:
        return Cause("explicit", reason)
    return Cause("forced", call.forced) if call.forced else standing_cause(call.op)


def standing_cause(op: Op) -> Cause:
    """The cause where no higher key has an entry."""
    if op.base_name in EXPLICIT:
        return Cause("explicit", EXPLICIT[op.base_name])
    return Cause("implicit", "it has no kernel or decomposition")


def fall_back(op: Op, values: list[Any], cause: Cause, is_invalid: bool = False, kernel: Handler | None = None) -> Any:
    """Runs a call of the current device on the CPU. One that `is_invalid` is a fallback only if the CPU accepts it."""
    kernel = kernel or host_kernels.find(op)
    if kernel is None:
        if is_invalid:
            raise RuntimeError(f"{op.name}: {cause.reason}")
        raise NotImplementedError(f"{op.name} cannot run on ocl ({cause.reason}) and has no CPU kernel to fall back to")
    core.refuse_recording(f"{op.name} needs the CPU ({cause.reason})")
    if not is_invalid:
        _announce(op, values, cause)
    with torch_internals.plain_ops():
        torch.accelerator.current_stream().synchronize()  # earlier ops' time is not this one's
        start = time.perf_counter()
        device = next((value for value in values if isinstance(value, torch.device)), torch.device("ocl"))
        staging = stage(op, values)
        result, changed = _run(op, kernel, staging.values, device)
        if is_invalid:
            _announce(op, values, cause)
        _refuse_other_layouts(op, result)
        for copy in changed:
            staging.write_back(copy)
        if device.type == "ocl":
            result = _upload(op, result, staging, device)
    reports.record(op.name, cause, time.perf_counter() - start, staging.bytes_moved)
    return result


def stage(op: Op, values: list[Any]) -> Staging:
    values = [_CPU if isinstance(value, torch.device) and value.type == "ocl" else value for value in values]
    return Staging(values, whole_storages=op.base_name in READ_WHOLE_STORAGES, use_kernels=op.name != "aten::copy_")


def _announce(op: Op, values: list[Any], cause: Cause) -> None:
    if Key.FALLBACK not in active_keys(settings.current()):
        raise NotImplementedError(f"{op.name} needs the CPU ({cause.reason}), but Key.FALLBACK is excluded")
    reports.announce(op.name, cause, describe_tensors(values))


def _run(op: Op, kernel: Handler, values: list[Any], device: torch.device) -> tuple[Any, list[torch.Tensor]]:
    """The op's result, and the arguments that it changed."""
    changed = tensors_in([values[index] for index in op.mutated])
    # Another library's schema may leave a mutation out, and we have no list of those.
    snapshots = [] if op.name.startswith("aten::") else [(tensor, _bits(tensor)) for tensor in tensors_in(values)]
    with generators.seeded_cpu_generator(op, values) if device.type == "ocl" else nullcontext(values) as arguments:
        result = kernel(arguments)
    changed += [tensor for tensor, before in snapshots if not _bits(tensor).equal(before)]
    return result, list({id(tensor): tensor for tensor in changed}.values())


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    tensor = torch_internals.sparse_values(tensor) if is_sparse(tensor) else tensor
    return tensor.clone(memory_format=torch.contiguous_format).as_strided([tensor.numel()], [1]).view(torch.uint8)


def _refuse_other_layouts(op: Op, result: Any) -> None:
    for tensor in tensors_in(result):
        if tensor.is_mkldnn or tensor.is_quantized or tensor.is_nested:
            kind = "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else "MKL-DNN"
            raise keep_on_cpu(op.name, kind)


def _upload(op: Op, result: Any, staging: Staging, device: torch.device) -> Any:
    kept = result[_RESULTS_KEPT_ON_HOST[op.name]] if op.name in _RESULTS_KEPT_ON_HOST else None
    return map_tensors(lambda tensor: tensor if tensor is kept else staging.upload(tensor, device), result)
