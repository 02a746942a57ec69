"""Compares a compiled function with the same function in eager mode, both on the device."""

from collections import Counter

import torch
from support import moved, on_device_only, significant_strides, tensors
from torch.utils._pytree import tree_map_only

import torch_ocl
from torch_ocl.dispatch.verify import tolerances


def outcome(function, args, dtype=None):
    """Results, inputs as they are afterwards, and gradients."""

    def move(tensor):
        return moved(tensor, "ocl", dtype if tensor.is_floating_point() else None)

    args = tree_map_only(torch.Tensor, move, args)
    torch.manual_seed(0)
    with on_device_only():
        results = tensors(function(*args))
        leaves = [tensor for tensor in tensors(args) if tensor.requires_grad]
        outputs = [result for result in results if result.requires_grad]
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randn(x.shape, generator=generator).bfloat16().to("ocl", x.dtype) for x in outputs]
        gradients = torch.autograd.grad(outputs, leaves, seeds, materialize_grads=True) if outputs else ()
    return [*results, *tensors(args), *gradients], [significant_strides(result) for result in results]


def assert_matches_eager(function, *args, compiled=None, **options):
    """Gives the compiled call's launches, by op."""
    compiled = compiled or torch.compile(function, fullgraph=True, **options)
    expected, strides = outcome(function, args)
    actual, compiled_strides = outcome(compiled, args)
    assert compiled_strides == strides
    tolerance = tolerances.of_dtypes([tensor.dtype for tensor in expected])
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):

        def in_float32(position=position):
            return [outcome(function, args, torch.float32)[0][position].detach().cpu()]

        problem = tolerances.difference(ours.detach().cpu(), theirs.detach().cpu(), tolerance, in_float32)
        assert not problem, f"tensor {position} {problem}"
    with torch_ocl.profile() as profile:
        outcome(compiled, args)
    return Counter({row.name: row.launches for row in profile.by_op() if row.launches})


def trained(*sizes, dtype=torch.float32):
    return torch.randn(sizes).to(dtype).requires_grad_()
