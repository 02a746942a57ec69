"""A case is one entry of PyTorch's three lists in one dtype."""

import functools
import warnings
from contextlib import nullcontext
from unittest import mock

import torch

from conformance import compiled, modules, operators, optimizers, trials
from conformance.results import Result
from torch_ocl import fallback

SOURCES = {"op_db": operators, "module_db": modules, "optim_db": optimizers, "compiled": compiled}


@functools.cache
def entries(source):
    # Importing PyTorch's test helpers freezes the flags of torch.backends for the whole process.
    with mock.patch.object(torch.backends, "disable_global_flags", lambda: None):
        return SOURCES[source].entries()


def supported(dtypes):
    return [
        (source, name, dtype)
        for dtype in dtypes
        for source, kind in SOURCES.items()
        for name, info in entries(source).items()
        if kind.supports(info, getattr(torch, dtype))
    ]


def run(source, name, dtype_name, cap=None, on_device=nullcontext, strict=False):
    dtype = getattr(torch, dtype_name)
    result = Result(source, name, dtype_name, cap, torch.ocl.get_device_name(), torch.__version__)
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"), fallback.report() as report:
        for trial in SOURCES[source].trials(entries(source)[name], dtype, cap):
            try:
                result.trials += trials.check(trial, dtype, on_device, strict)
            except Exception as error:
                result.fail(_status(error), f"{error!s:.400} <- {trial.description():.400}")
                trials.attempt(lambda: None)  # or a pending error would fail the next trial
    for row in report.rows:
        if "could not build" in row.reason:  # right, but only because the CPU stood in for a faulty kernel
            result.fail("error", row.reason)
    result.fallbacks = sorted({row.op.removeprefix("aten::") for row in report.rows})
    return result


def _status(error):
    return {trials.OtherLayout: "strides", trials.Wrong: "wrong"}.get(type(error), "error")
