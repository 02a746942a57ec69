"""A trial is one sample, run on the CPU and on the device. This module compares the two."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from unittest import mock

import torch
from support import moved, significant_strides, tensors
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import keystr, tree_leaves_with_path, tree_map

from torch_ocl.dispatch.verify import tolerances


class Wrong(AssertionError):
    """The device gave another answer than the CPU."""


class OtherLayout(Wrong):
    """The values are right, and their strides differ from the CPU's."""


@dataclass(frozen=True)
class Side:
    device: str
    in_float64: bool = False

    def dtype(self, dtype):
        if self.in_float64 and dtype.is_complex:
            return torch.complex128
        return torch.float64 if self.in_float64 and dtype.is_floating_point else dtype

    def move(self, tree):
        return tree_map(self._move, tree, is_leaf=lambda value: isinstance(value, torch.Size | PackedSequence))

    def _move(self, value):
        if isinstance(value, PackedSequence):
            return value._replace(data=self._move(value.data), batch_sizes=value.batch_sizes).to(self.device)
        if isinstance(value, torch.dtype):
            return self.dtype(value)
        if not isinstance(value, torch.Tensor):
            return self.device if isinstance(value, str | torch.device) and str(value) in ("cpu", "cuda") else value
        if value.layout != torch.strided:
            return value.to(self.device, self.dtype(value.dtype))
        return moved(value, self.device, self.dtype(value.dtype))


@dataclass(frozen=True)
class Trial:
    description: Callable[[], str]
    outcome: Callable[[Side], dict]  # its "result" must have the CPU's strides too
    has_values: bool = True


def spread(samples, cap):
    """At most `cap` samples, from the whole range: the first few are mostly trivial."""
    samples = list(samples)
    if cap is None or len(samples) <= cap:
        return samples
    return [samples[(2 * index + 1) * len(samples) // (2 * cap)] for index in range(cap)]


def gradients(outputs, inputs, dtype):
    outputs = [output.to_dense() for output in tensors(outputs) if output.requires_grad]
    inputs = [tensor for tensor in inputs if tensor.requires_grad]
    if not outputs or not inputs:
        return None
    generator = torch.Generator().manual_seed(0)
    drawn = torch.complex64 if dtype.is_complex else torch.float32
    seeds = [torch.randn(output.shape, dtype=drawn, generator=generator).to(dtype) for output in outputs]
    seeds = [seed.to(output.dtype).to(output.device) for seed, output in zip(seeds, outputs, strict=True)]
    return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)


def attempt(function, *args, **kwargs):
    """The result, or "refused". A kernel that meets a bad value raises only at the next synchronisation."""
    try:
        result = function(*args, **kwargs)
        torch.ocl.synchronize()
    except (RuntimeError, TypeError, IndexError, ValueError, AssertionError):
        return "refused"
    return result


def refusal(description, call):
    """A trial of wrong arguments: where the CPU raises, the device must raise the same type."""

    def outcome(side):
        try:
            call(side)
        except Exception as error:
            return {"error": type(error).__name__}
        return {"error": "deferred" if attempt(lambda: None) == "refused" else None}

    return Trial(lambda: f"error input: {description}", outcome)


def check(trial, dtype, on_device=nullcontext, strict=False):
    """Raises if the device fails the trial. Gives False if the CPU cannot run it.

    strict: no allowance beyond the defaults of `torch.testing.assert_close`.
    """
    try:
        expected, is_random = _on_cpu(trial, Side("cpu"))
    except Exception:
        return False
    with on_device():
        actual = trial.outcome(Side("ocl"))
        torch.ocl.synchronize()
    if actual.get("error") == "deferred" and expected["error"]:
        return True

    @functools.cache
    def exact():
        try:
            return dict(tree_leaves_with_path(_on_cpu(trial, Side("cpu", in_float64=True))[0]))
        except Exception:
            return {}

    ours, theirs = dict(tree_leaves_with_path(actual)), dict(tree_leaves_with_path(expected))
    if ours.keys() != theirs.keys():
        raise Wrong(f"only one side has {sorted(map(keystr, ours.keys() ^ theirs.keys()))}")
    for path in theirs:
        if trial.has_values and not is_random:
            variants = None if strict else lambda path=path: tensors(exact().get(path))
            problem = _difference(ours[path], theirs[path], dtype, variants)
        else:
            problem = _form(ours[path]) != _form(theirs[path]) and f"is {_form(ours[path])}, not {_form(theirs[path])}"
        if problem:
            raise Wrong(f"{keystr(path)} {problem}")
    for mine, other in zip(tensors(actual.get("result")), tensors(expected.get("result")), strict=True):
        if not mine.is_ocl:
            raise Wrong("a result is not on the device")
        if significant_strides(mine) != significant_strides(other):
            raise OtherLayout(f"a {list(mine.shape)} result has strides {mine.stride()}, not {other.stride()}")
    return True


def _on_cpu(trial, side):
    """The outcome, and whether it took random numbers, which differ between devices."""
    generator = torch.default_generator
    generator.manual_seed(0)
    with mock.patch("torch.testing._utils.freeze_rng_state", nullcontext):
        outcome = trial.outcome(side)
    return outcome, not generator.get_state().equal(torch.Generator().manual_seed(generator.initial_seed()).get_state())


def _form(value):
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else type(value)


def _mismatch(ours, theirs):
    try:
        torch.testing.assert_close(ours, theirs, equal_nan=True)
    except AssertionError as error:
        return str(error)
    return None


def _difference(ours, theirs, dtype, variants):
    if not (isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor)):
        is_same = type(ours) is type(theirs) and (ours == theirs or ours != ours and theirs != theirs)
        return None if is_same else f"is {ours!r:.100}, but the CPU gives {theirs!r:.100}"
    ours, theirs = ours.detach().cpu(), theirs.detach()
    if not (mismatch := _mismatch(ours, theirs)) or variants is None:
        return mismatch
    if any(not _mismatch(ours, variant.detach().to(theirs.dtype)) for variant in variants()):
        return None  # the CPU is the one that is off, as its 16-bit fmod is where x / y overflows
    tolerance = tolerances.of_dtypes([dtype, theirs.dtype])
    if ours.layout == theirs.layout == torch.strided:
        return tolerances.difference(ours, theirs, tolerance, variants)
    if ours.layout != theirs.layout or not _entries(ours).indices().equal(_entries(theirs).indices()):
        return mismatch
    values = _entries(ours).values(), _entries(theirs).values()
    return tolerances.difference(*values, tolerance, lambda: [_entries(variant).values() for variant in variants()])


def _entries(sparse):
    return sparse.detach().to_sparse_coo().coalesce()
