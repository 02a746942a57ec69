"""The sizes of a layer, and the stages of each of its steps."""

from dataclasses import dataclass

import torch

GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}
# What backward needs of a step, in rows of the hidden size. A projection adds one: what it multiplied.
_SAVED = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 4, "lstm": 5}


@dataclass(frozen=True)
class Stage:
    """A product that gives each unit `parts` sums of `depth` terms, and the elementwise work on them."""

    parts: int
    units: int
    depth: int
    has_gates: bool  # its units are the cells
    has_state: bool  # its units are those of the layer's output. Without a projection, one stage has both.


@dataclass(frozen=True)
class Layer:
    """Nothing here depends on the sequences' lengths, so neither does a plan."""

    mode: str
    is_backward: bool
    directions: int
    batch: int
    hidden: int
    width: int  # of each direction's output
    has_projection: bool
    dtype: torch.dtype  # of the products' operands

    @property
    def gates(self) -> int:
        return GATES[self.mode]

    @property
    def saved(self) -> int:
        return _SAVED[self.mode] + self.has_projection

    @property
    def stages(self) -> tuple[Stage, ...]:
        is_alone = not self.has_projection
        if self.is_backward:
            first = Stage(1, self.width, self.gates * self.hidden, has_gates=is_alone, has_state=True)
            second = Stage(1, self.hidden, self.width, has_gates=True, has_state=False)
        else:
            first = Stage(self.gates, self.hidden, self.width, has_gates=True, has_state=is_alone)
            second = Stage(1, self.width, self.hidden, has_gates=False, has_state=True)
        return (first,) if is_alone else (first, second)


def parameter_shapes(layer: Layer, features: int, layers: int, has_biases: bool) -> list[tuple[int, ...]]:
    """Of a network of such layers, in PyTorch's order."""
    gates, shapes = layer.gates * layer.hidden, []
    for index in range(layers):
        own: list[tuple[int, ...]] = [
            (gates, layer.directions * layer.width if index else features),
            (gates, layer.width),
        ]
        own += [(gates,)] * 2 * has_biases + [(layer.width, layer.hidden)] * layer.has_projection
        shapes += own * layer.directions
    return shapes
