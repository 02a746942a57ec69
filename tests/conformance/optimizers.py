"""Trials from optim_db: parameters and state after a few steps, with each implementation."""

import copy
import functools

import torch

from conformance.trials import Trial, spread

SHAPES = [(5, 7), (33, 2)]
STEPS = 3


def entries():
    from torch.testing._internal.common_optimizers import optim_db

    return {f"optim.{info.name}": info for info in optim_db}


def supports(info, dtype):
    return dtype.is_floating_point


def trials(info, dtype, cap):
    fast = [{name: True} for name in ("foreach", "fused") if name in info.supported_impls]
    for implementation in [{"foreach": False} if fast else {}, *fast]:
        for sample in spread(info.optim_inputs_func(device="cpu", dtype=dtype), cap):
            options = sample.kwargs | implementation
            yield Trial(functools.partial(str, options), functools.partial(_outcome, info, options, dtype))


def _outcome(info, options, dtype, side):
    generator = torch.Generator().manual_seed(0)
    parameters, targets = (
        side.move([torch.randn(shape, generator=generator).to(dtype) for shape in SHAPES]) for _ in range(2)
    )
    if info.name == "SGD" and side.device == "cpu" and dtype.itemsize == 2 and options.get("fused"):
        options = options | {"fused": False}  # the CPU's fused kernel garbles the momentum in 16 bits
    optimizer = info.optim_cls([parameter.requires_grad_() for parameter in parameters], **copy.deepcopy(options))

    def closure():
        with torch.no_grad():
            for parameter, target in zip(parameters, targets, strict=True):
                gradient = parameter - target
                parameter.grad = gradient.to_sparse() if info.only_supports_sparse_grads else gradient
            return sum(
                (parameter - target).square().sum() / 2 for parameter, target in zip(parameters, targets, strict=True)
            )

    for _ in range(STEPS):
        optimizer.step(closure)
    # L-BFGS keeps a history whose length depends on when rounding ends its search.
    return {"result": parameters, "state": None if info.step_requires_closure else optimizer.state_dict()["state"]}
