"""What Find needs of a way to solve a problem."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from torch_ocl.plan import Builder

Problem = TypeVar("Problem")
Config = Mapping[str, int]  # values for a solver's tunable parameters


class Solver(ABC, Generic[Problem]):
    """Its workspace is that of its plan. `p` gives the device and the settings."""

    name: str
    version = 1  # raised when stored timings no longer describe it

    @abstractmethod
    def applies(self, p: Builder, problem: Problem) -> bool:
        """Whether it can solve the problem here, within the precision level's error bound."""

    def configs(self, p: Builder, problem: Problem) -> list[Config]:
        return [{}]

    @abstractmethod
    def estimate(self, p: Builder, problem: Problem, config: Config) -> float:
        """Seconds, from the device's capabilities alone."""

    @abstractmethod
    def plan(self, p: Builder, problem: Problem, config: Config, operands: Any) -> None:
        """Adds launches that write the result. Each kind of problem defines its operands."""
