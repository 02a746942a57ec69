"""The FALLBACK key: runs an op on the CPU."""

import warnings
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from torch_ocl.dispatch.call import Call


class FallbackWarning(UserWarning):
    """An op ran on the CPU."""


def route(call: Call) -> Any:
    op, device = call.op, torch.device("ocl", call.device.index)
    reason = call.declined or call.invalid or "it has no kernel"

    def to_host(value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return value.cpu() if isinstance(value, torch.Tensor) else value

    def run(values: list[Any]) -> Any:
        host_values = tree_map(to_host, values)
        result = op.call(host_values)
        warnings.warn(f"{op.name} ran on the CPU: {reason}", FallbackWarning, stacklevel=2)
        originals = {}
        for index in op.written:
            for original, host in zip(tree_leaves(values[index]), tree_leaves(host_values[index]), strict=True):
                if original is not None:
                    originals[id(host)] = original.resize_(host.shape).copy_(host)
        return tree_map_only(torch.Tensor, lambda host: originals.get(id(host), host).to(device), result)

    return call.handled_by(run)
