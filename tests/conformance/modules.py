"""Trials from module_db: outputs, buffers, and the gradients of inputs and parameters."""

import copy
import functools

import torch
from support import tensors
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_map, tree_map_only

from conformance.trials import Side, Trial, gradients, refusal, spread


def entries():
    from torch.testing._internal.common_modules import module_db

    return {info.name: info for info in module_db}


def supports(info, dtype):
    return dtype.is_floating_point


def trials(info, dtype, cap):
    from torch.testing._internal.common_utils import noncontiguous_like

    for training in (True, False)[: 1 + info.train_and_eval_differ]:
        options = {"device": "cpu", "dtype": dtype, "requires_grad": True, "training": training}
        samples = spread((sample for sample in info.module_inputs_func(info, **options) if sample.forward_input), cap)
        with_gaps = spread(samples, (len(samples) + 2) // 3)
        for sample in samples:
            given = sample.forward_input.args, sample.forward_input.kwargs
            build = functools.cache(functools.partial(_build, info, sample, dtype, training))
            yield _trial(build, given, dtype, f"{sample.desc} {training=}")
            if sample in with_gaps:
                given = tree_map_only(torch.Tensor, noncontiguous_like, given, is_leaf=_is_packed)
                yield _trial(build, given, dtype, f"non-contiguous {sample.desc} {training=}")
        if dtype == torch.float32 and info.module_error_inputs_func:
            for error in info.module_error_inputs_func(info, **options):
                if error.error_on.name == "FORWARD_ERROR":
                    yield refusal(error.error_regex, functools.partial(_call, info, error.module_error_input, dtype))


def _is_packed(value):
    return isinstance(value, PackedSequence)


def _build(info, sample, dtype, training):
    with torch.random.fork_rng([]):  # drawing the weights does not make the trial random
        module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
        module.to(dtype).train(training)
        if info.is_lazy:
            module(*sample.forward_input.args, **sample.forward_input.kwargs)
    return module


def _call(info, sample, dtype, side):
    args, kwargs = side.move((sample.forward_input.args, sample.forward_input.kwargs))
    return _build(info, sample, dtype, training=True).to(side.device)(*args, **kwargs)


def _trial(build, given, dtype, description):
    def outcome(side: Side):
        module = copy.deepcopy(build()).to(side.device, side.dtype(dtype))
        args, kwargs = side.move(given)
        result = tree_map(
            lambda value: value.data if _is_packed(value) else value, module(*args, **kwargs), is_leaf=_is_packed
        )
        inputs = [*tensors((args, kwargs)), *module.parameters()]
        return {"result": result, "buffers": list(module.buffers()), "gradients": gradients(result, inputs, dtype)}

    return Trial(lambda: f"{description} {[list(tensor.shape) for tensor in tensors(given)]} {build()}", outcome)
