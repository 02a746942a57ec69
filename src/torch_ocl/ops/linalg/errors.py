"""Raises PyTorch's errors from a factorisation's `info`. That waits for the device, so no plan can do it."""

from typing import Any

import torch

from torch_ocl.plan import Declined, decomposition

_REASON = "check_errors needs the result on the host"


def check_info(info: torch.Tensor, name: str) -> None:
    torch.ops.aten._linalg_check_errors(info, name, is_matrix=info.ndim == 0)


def leave_checking(check_errors: bool) -> None:
    """For a planner whose op `checks_errors` has registered."""
    if check_errors:
        raise Declined(_REASON)


def checks_errors(op: str, name: str) -> None:
    """Serves check_errors=True for an op whose last result is `info`."""

    @decomposition(op)
    def run_and_check(*arguments: Any, check_errors: bool, **options: Any) -> Any:
        results = getattr(torch.ops.aten, op)(*arguments, **options)
        if check_errors:
            check_info(results[-1], name)
        return results
