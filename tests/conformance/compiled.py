"""Trials from op_db under torch.compile: results, changed arguments and gradients."""

import functools
import warnings

import torch
from support import tensors

from conformance import operators
from conformance.trials import Trial, gradients, spread
from torch_ocl.frontend import compiling

entries, supports = operators.entries, operators.supports

# Compiled, they return their statistics in float32, as on CUDA. The CPU rounds them to the input's 16 bits.
KEEP_WIDE_STATISTICS = {"native_layer_norm", "native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update"}


def trials(info, dtype, cap):
    has_gradient = info.supports_autograd and dtype.is_floating_point and dtype in info.supported_backward_dtypes("cpu")
    for sample in spread(info.sample_inputs("cpu", dtype, requires_grad=has_gradient), cap):
        outcome = functools.partial(_outcome, info, sample, dtype)
        yield Trial(sample.summary, outcome, info.name not in operators.UNINITIALISED)


def _outcome(info, sample, dtype, side):
    args, kwargs = operators.arguments(info, sample, side)
    op = info.op

    def function():
        return op(*args, **kwargs)

    if side.device == "ocl":
        torch.compiler.reset()
        compiling._reported.clear()
        warnings.simplefilter("error", compiling.UnfusedWarning)
        warnings.filterwarnings("ignore", ".*DynamicOutputShapeException")  # no back end can trace such a gradient
        function = torch.compile(function)
    result, inputs = function(), tensors((args, kwargs))
    if info.name in KEEP_WIDE_STATISTICS:
        result = [tensor.to(side.dtype(dtype)) for tensor in result]
    found = {"result": result, "arguments": inputs}
    found["gradients"] = gradients(sample.output_process_fn_grad(result), inputs, dtype)
    if info.name in operators.BREAK_TIES_FREELY and not kwargs.get("stable"):
        with torch.no_grad():
            operators.forget_ties(info.name, found, args, kwargs)
    found["values"] = found.pop("result")  # their strides are the meta functions' choice, on every device
    return found
