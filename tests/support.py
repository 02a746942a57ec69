"""Compares a function on the device with the same function on the CPU."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_ocl import fallback, targets
from torch_ocl.plan import Capabilities
from torch_ocl.runtime import devices
from torch_ocl.runtime.limits import limited

on_device_only = fallback.forbid


def card(ptx, **fields):
    """An NVIDIA card of this compute capability, to plan for."""
    standard = {"work_group": 1024, "local_memory": 48 << 10, "argument_bytes": 4096, "target": "nvidia"}
    return targets.TARGETS["nvidia"].with_isa(Capabilities(**standard | fields), ptx)


def needs_a_cpu():
    if devices.device().capabilities.is_gpu:
        pytest.skip("only a CPU runs the CPU's kernels")


def has_matrix_units(kind):
    """By what the hardware offers alone, so that a unit which fails its self-test fails the test."""
    return kind in targets.offered_units(torch.ocl.get_device_properties())


def needs_matrix_units(kind):
    if not has_matrix_units(kind):
        pytest.skip(f"this device has no {kind}")


def pose_as(monkeypatch, capabilities):
    """Gives the current device these capabilities, in place of those that it has found and measured."""
    for name, value in (("_fixed", capabilities), ("_corrected", None), ("is_measured", False)):
        monkeypatch.setattr(devices.device(), name, value)


def matrix_units(kind):
    """The real units where there are any, and otherwise their emulation."""
    return limited(matrix_units=kind) if has_matrix_units(kind) else emulated_units(kind)


def emulated_units(kind):
    if devices.device().hardware.local_memory < 64 << 10:
        pytest.skip("the emulator needs 64 KB of local memory")
    return limited(emulate_units=kind)


def moved(tensor, device, dtype=None):
    """A copy with the same strides and offset, which `.to()` keeps only for dense tensors."""
    whole = tensor.detach().as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)
    copy = whole.to(device, dtype, copy=True).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return copy.requires_grad_(tensor.requires_grad)


def relative_error(actual, exact):
    return ((actual.detach().cpu().double() - exact.double()).norm() / exact.double().norm()).item()


def assert_matches_cpu(function, *args, rtol=None, atol=None, **kwargs):
    """Checks results, strides, mutated arguments and, for inputs that require them, gradients. Forbids fallback."""
    expected = _outcome(function, args, kwargs, "cpu")
    with on_device_only():
        actual = _outcome(function, args, kwargs, "ocl")
    on_host = tree_map_only(torch.Tensor, torch.Tensor.cpu, actual)
    torch.testing.assert_close(on_host, expected, rtol=rtol, atol=atol, equal_nan=True)
    for ours, theirs in zip(tensors(actual["results"]), tensors(expected["results"]), strict=True):
        assert ours.is_ocl
        assert significant_strides(ours) == significant_strides(theirs)


def run_python(script, *arguments, **options):
    """The script may import the tests' own modules."""
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n{script}"
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, **options)


def _outcome(function, args, kwargs, device):
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: moved(tensor, device), (args, kwargs))
    inputs = tensors((args, kwargs))
    results = function(*args, **kwargs)
    differentiable = [result for result in tensors(results) if result.requires_grad]
    if differentiable:
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randn(out.shape, generator=generator).to(device, out.dtype) for out in differentiable]
        torch.autograd.backward(differentiable, seeds)
    return {"results": results, "inputs": inputs, "gradients": [tensor.grad for tensor in inputs if tensor.is_leaf]}


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def significant_strides(tensor):
    if tensor.layout != torch.strided:
        return tensor.layout
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()]
