"""GPUs that we plan for without having them. profiles.toml holds the figures."""

import functools
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch_ocl import targets
from torch_ocl.plan import Capabilities


@dataclass(frozen=True)
class Profile:
    capabilities: Capabilities
    peak_flops: float  # in fp32, as its maker states
    peak_bandwidth: float  # bytes in a second

    def standing_on(self, hardware: Capabilities) -> Capabilities:
        """Its capabilities, with no more memory than the hardware that stands in for it has."""
        own = self.capabilities
        largest_buffer = min(own.largest_buffer, hardware.largest_buffer)
        return replace(own, memory=min(own.memory, hardware.memory), largest_buffer=largest_buffer)


@functools.cache
def profiles() -> dict[str, Profile]:
    with Path(__file__).with_suffix(".toml").open("rb") as file:
        return {name: _profile(**fields) for name, fields in tomllib.load(file).items()}


def _profile(peak_flops: float, peak_bandwidth: float, isa: int = 0, **reported: Any) -> Profile:
    target = targets.for_platform(reported["driver"])
    capabilities = target.with_isa(Capabilities(**reported, target=target.name), isa)
    return Profile(targets.with_multiprocessors(capabilities), peak_flops, peak_bandwidth)
