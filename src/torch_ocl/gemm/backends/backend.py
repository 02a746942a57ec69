"""What every back end offers."""

from abc import ABC, abstractmethod

import torch

from torch_ocl.gemm.product import Extent, Product
from torch_ocl.plan import Builder, Capabilities
from torch_ocl.tuning.solver import Config

LAUNCH_SECONDS = 3e-6


class Backend(ABC):
    name: str

    @abstractmethod
    def applies(self, p: Builder, dtype: torch.dtype) -> bool: ...

    @abstractmethod
    def configs(self, p: Builder, extent: Extent) -> list[Config]:
        """Empty if the back end does not take this extent."""

    @abstractmethod
    def estimate(self, p: Builder, extent: Extent, config: Config) -> float: ...

    @abstractmethod
    def multiply(self, p: Builder, product: Product, config: Config) -> None:
        """Fastest where neighbouring columns of the result are neighbours in memory."""


def memory_seconds(device: Capabilities, byte_count: float) -> float:
    return byte_count / device.bandwidth
