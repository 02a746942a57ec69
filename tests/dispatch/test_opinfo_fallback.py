"""PyTorch's own OpInfo samples in float32, with no kernel of ours: values, gradients, in-place and out= forms."""

import functools
from unittest import mock

import pytest
import torch
from support import moved
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves, tree_map

from torch_ocl import dispatch
from torch_ocl.dispatch import Key, generators

pytestmark = pytest.mark.filterwarnings("ignore")

QUICK = [
    *("add", "addmm", "as_strided_scatter", "cat", "fft.rfft", "index_put", "linalg.eigh", "nonzero", "sort"),
    *("nn.functional.batch_norm", "nn.functional.conv1d", "nn.functional.silu", "multinomial", "zeros_like"),
]
QUICK_SAMPLES = 4
SHARDS = 16

# With the words that the error must have.
CANNOT_PASS = dict.fromkeys(["sparse.mm.reduce", "sparse.sampled_addmm", "to_sparse"], "needs a sparse tensor")

# Of these, and of random results, only shapes and dtypes are compared.
UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
# As on CUDA, these positions of (input, *args) stay on the CPU.
HOST_ARGUMENTS = {"tensor_split": 1}


@functools.cache
def op_infos():
    # Importing PyTorch's test helpers freezes the flags of torch.backends for the whole process.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends, "disable_global_flags", lambda: None)
        from torch.testing._internal.common_methods_invocations import op_db
    runs_on_cpu = (info for info in op_db if not info.name.startswith("jiterator"))
    return {info.full_name: info for info in runs_on_cpu if torch.float32 in info.supported_dtypes("cpu")}


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def outcome(info, sample, device):
    def move(value):
        if isinstance(value, torch.Tensor):
            return moved(value, device) if value.layout == torch.strided else value.to(device)
        return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value

    def arguments():
        given = (sample.input, *sample.args)
        kept = HOST_ARGUMENTS.get(info.name)
        args = [
            each if at == kept or isinstance(each, torch.Size) else tree_map(move, each)
            for at, each in enumerate(given)
        ]
        return args, tree_map(move, sample.kwargs) | ({"device": device} if info.is_factory_function else {})

    args, kwargs = arguments()
    result = info(*args, **kwargs)
    found = {"result": result, "arguments": tensors((args, kwargs))}
    outputs = [each for each in tensors(sample.output_process_fn_grad(result)) if each.requires_grad]
    inputs = [each for each in found["arguments"] if each.requires_grad]
    if outputs and inputs:
        seeds = [torch.ones(each.shape, dtype=each.dtype).to(device) for each in outputs]
        found["gradients"] = torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)
    with torch.no_grad():
        if info.inplace_variant and not sample.broadcasts_input and tensors(result)[0].dtype == torch.float32:
            args, kwargs = arguments()
            found["in place"] = attempt(info.inplace_variant, args, kwargs)
        if info.supports_out and tensors(result):
            args, kwargs = arguments()
            outs = [torch.empty(0, dtype=each.dtype, device=each.device) for each in tensors(result)]
            kwargs = kwargs | {"out": outs[0] if isinstance(result, torch.Tensor) else outs}
            found["out"] = attempt(info, args, kwargs), outs
    return found


def attempt(function, args, kwargs):
    """Not every sample suits every form. The device must then refuse it as the CPU does."""
    try:
        return function(*args, **kwargs)
    except (RuntimeError, TypeError, IndexError) as error:
        return type(error)


def check(info, excluded, limit=None):
    torch.manual_seed(0)
    has_gradient = info.supports_autograd and torch.float32 in info.supported_backward_dtypes("cpu")
    samples = list(info.sample_inputs("cpu", torch.float32, requires_grad=has_gradient))[:limit]
    for sample in samples:
        # Left alone, attention picks another algorithm for each device, which rounds differently.
        with sdpa_kernel(SDPBackend.MATH):
            check_sample(info, sample, excluded)
    return len(samples)


def check_sample(info, sample, excluded):
    expected = outcome(info, sample, "cpu")
    with dispatch.exclude(excluded), mock.patch.object(generators, "_draw_seed", wraps=generators._draw_seed) as draw:
        actual = outcome(info, sample, "ocl")
    assert all(each.is_ocl for each in tensors(actual["result"])), sample
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs or ours != ours and theirs != theirs, sample
        elif info.name in UNINITIALISED or draw.called:
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), sample
        else:
            torch.testing.assert_close(ours.cpu(), theirs, equal_nan=True, msg=lambda text: f"{text}\n{sample}")


@pytest.mark.parametrize("name", QUICK)
def test_a_few_samples(name):
    assert check(op_infos()[name], Key.KERNEL | Key.COMPOUND, QUICK_SAMPLES)


def assert_shard_passes(shard, excluded, known_failures, limit=None):
    unexpected = {}
    for name, info in list(op_infos().items())[shard::SHARDS]:
        try:
            check(info, excluded, limit)
        except Exception as error:
            if name not in known_failures or known_failures[name] not in str(error):
                unexpected[name] = str(error)
    assert unexpected == {}


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_sample(shard):
    assert_shard_passes(shard, Key.KERNEL | Key.COMPOUND, CANNOT_PASS)


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
def test_decompositions_reach_the_cpu(shard):
    # PyTorch's composite layer norm leaves 1e-4 of rounding in the gradient of a single element.
    assert_shard_passes(shard, Key.KERNEL, CANNOT_PASS | {"nn.functional.layer_norm": "not close"}, limit=6)
