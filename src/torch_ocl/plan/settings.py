"""Every setting that a route or a plan may depend on."""

from dataclasses import dataclass
from typing import Any, Literal

Precision = Literal["default", "high", "highest"]


@dataclass(frozen=True)
class Settings:
    included_keys: int = 0
    excluded_keys: int = 0
    forced_ops: frozenset[str] = frozenset()
    forbid_fallback: bool = False
    precision: Precision | None = None  # None follows PyTorch's float32 matmul precision
    emulate_passes: bool = False
    benchmark: bool = False
    workspace_limit: int | None = None
    limits: tuple[tuple[str, Any], ...] = ()  # capabilities to mask, as (field, value)
    within_solver: bool = False  # planning one step of a solver, whose own choice covers Find and workspace
    revision: int | None = None  # within a call that is being counted: how many of its solvers timing has replaced
    # These mirror PyTorch's own settings.
    deterministic: bool = False
    cudnn_benchmark: bool = False
    torch_precision: Precision = "highest"
