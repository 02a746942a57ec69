"""Functions and modules whose forward and backward passes each replay a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from torch_ocl.frontend.graphs import Graph, Pool, graph, graph_pool_handle
from torch_ocl.runtime.torch_internals import has_hooks, tree_flatten, tree_leaves, tree_unflatten

Function = Callable[..., Any]


def make_graphed_callables(
    callables: Function | tuple[Function, ...],
    sample_args: tuple[Any, ...],
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: Pool | None = None,
    capture_error_mode: str = "global",
) -> Any:
    """Several callables share a pool, so give them in the order in which they run. A module is changed in place."""
    if not isinstance(callables, tuple):
        options = num_warmup_iters, allow_unused_input, pool, capture_error_mode
        return make_graphed_callables((callables,), (sample_args,), *options)[0]
    if torch.is_autocast_enabled("ocl") and torch.is_autocast_cache_enabled():
        raise RuntimeError("make_graphed_callables needs autocast's cache_enabled=False, or replays see old weights")
    graphed = [_Graphed(*pair, allow_unused_input) for pair in zip(callables, sample_args, strict=True)]
    for each in graphed:
        for _ in range(num_warmup_iters):
            each.warm_up()
    pool = pool or graph_pool_handle()
    for each in graphed:
        each.capture_forward(pool, capture_error_mode)
    for each in reversed(graphed):
        each.capture_backward(pool, capture_error_mode)
    return tuple(each.stand_in() for each in graphed)


class _Graphed:
    def __init__(self, function: Function, sample: tuple[Any, ...], allow_unused: bool) -> None:
        self.function, self.sample, self.allow_unused = function, sample, allow_unused
        self.arguments = tree_leaves(sample)
        if not all(isinstance(argument, torch.Tensor) for argument in self.arguments):
            raise TypeError("sample_args may hold only tensors")
        if isinstance(function, torch.nn.Module) and has_hooks(function):
            raise ValueError("A module's hooks would run twice. Register them after make_graphed_callables.")
        self.parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
        self.forward, self.backward = Graph(), Graph()

    def warm_up(self) -> None:
        outputs = tree_leaves(self.function(*self.sample))
        self._differentiate(outputs, _seeds(outputs))

    def capture_forward(self, pool: Pool, error_mode: str) -> None:
        with graph(self.forward, pool, capture_error_mode=error_mode):
            self.outputs, self.structure = tree_flatten(self.function(*self.sample))

    def capture_backward(self, pool: Pool, error_mode: str) -> None:
        self.seeds = _seeds(self.outputs)
        if any(seed is not None for seed in self.seeds):
            with graph(self.backward, pool, capture_error_mode=error_mode):
                self.gradients = self._differentiate(self.outputs, self.seeds)
        self.outputs = _detached(self.outputs)

    def stand_in(self) -> Function:
        def replay(*arguments: Any) -> Any:
            return tree_unflatten(_Replay.apply(self, *self._checked(arguments), *self.parameters), self.structure)

        module = self.function
        if not isinstance(module, torch.nn.Module):
            return replay
        was_training, eager = module.training, module.forward

        def forward(*arguments: Any, **keywords: Any) -> Any:
            return (replay if module.training == was_training else eager)(*arguments, **keywords)

        module.forward = forward
        return module

    def _checked(self, arguments: tuple[Any, ...]) -> list[torch.Tensor]:
        """A copy would silently broadcast or cast."""
        given = tree_leaves(arguments)
        if _describe(given) != _describe(self.arguments):
            raise ValueError(f"The graph was captured for {_describe(self.arguments)}, not {_describe(given)}")
        pairs = zip(given, self.arguments, strict=True)
        if torch.is_grad_enabled() and any(new.requires_grad and not sample.requires_grad for new, sample in pairs):
            raise ValueError("An argument requires a gradient, but its sample did not")
        return given

    def _differentiate(self, outputs: Sequence[Any], seeds: Sequence[Any]) -> list[torch.Tensor | None]:
        """One for each argument and parameter."""
        inputs = [*self.arguments, *self.parameters]
        roots = [output for output, seed in zip(outputs, seeds, strict=True) if seed is not None]
        if not roots:
            return [None] * len(inputs)
        wanted, given = [each for each in inputs if each.requires_grad], [seed for seed in seeds if seed is not None]
        found = iter(torch.autograd.grad(roots, wanted, given, allow_unused=self.allow_unused))
        return [next(found) if each.requires_grad else None for each in inputs]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graphed: _Graphed, *inputs: torch.Tensor) -> tuple[Any, ...]:
        for fixed, given in zip(graphed.arguments, inputs, strict=False):
            if fixed is not given:
                fixed.copy_(given)
        graphed.forward.replay()
        context.graphed = graphed
        outputs = _detached(graphed.outputs)
        constant = (output for output, seed in zip(outputs, graphed.seeds, strict=True) if seed is None)
        context.mark_non_differentiable(*(output for output in constant if isinstance(output, torch.Tensor)))
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        graphed = context.graphed
        for seed, given in zip(graphed.seeds, gradients, strict=True):
            if seed is not None:
                seed.copy_(given)
        graphed.backward.replay()
        # Not detached: autograd would adopt such a tensor as a .grad, which the next replay overwrites.
        return None, *graphed.gradients


def _seeds(outputs: Sequence[Any]) -> list[torch.Tensor | None]:
    return [
        torch.zeros_like(each) if isinstance(each, torch.Tensor) and each.requires_grad else None for each in outputs
    ]


def _detached(values: Sequence[Any]) -> list[Any]:
    return [value.detach() if isinstance(value, torch.Tensor) else value for value in values]


def _describe(values: Sequence[Any]) -> list[Any]:
    return [(tuple(value.shape), value.dtype) if isinstance(value, torch.Tensor) else type(value) for value in values]
