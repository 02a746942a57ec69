"""PyTorch's own OpInfo samples in float32, with no kernel of ours: values, gradients, in-place and out= forms."""

import pytest
from conformance import cases, known_failures, operators
from torch.nn.attention import SDPBackend, sdpa_kernel

from torch_ocl import dispatch
from torch_ocl.dispatch import Key

QUICK = [
    *("add", "addmm", "as_strided_scatter", "cat", "fft.rfft", "index_put", "linalg.eigh", "nonzero", "sort"),
    *("nn.functional.batch_norm", "nn.functional.conv1d", "nn.functional.silu", "multinomial", "zeros_like"),
]
QUICK_SAMPLES = 4
SHARDS = 16

# With the part of the outcome that fails. The fallback shares the CPU's faults with out=. In one wrong call of gather,
# out= overlaps an input only once it is resized, which its host copy does not.
CANNOT_PASS = dict.fromkeys(operators.WRONG_OUT_ON_CPU, "['out']") | {"gather": "['error']"}
# PyTorch's composite layer norm leaves 1e-4 of rounding in a layer of one element, which it scales by eps ** -0.5.
COMPOSITE_ROUNDS = {
    "native_layer_norm": "['result'][0] differs in 1 of 1 elements",
    "nn.functional.layer_norm": "['result'] differs in 1 of 1 elements",
}


def run(name, excluded, cap, strict):
    # Left alone, attention picks another algorithm for each device, which rounds differently.
    with sdpa_kernel(SDPBackend.MATH):
        return cases.run("op_db", name, "float32", cap, lambda: dispatch.exclude(excluded), strict)


@pytest.mark.parametrize("name", QUICK)
def test_a_few_samples(name):
    result = run(name, Key.KERNEL | Key.COMPOUND, QUICK_SAMPLES, strict=True)
    assert result.trials and not result.problems


def assert_shard_passes(shard, excluded, known, cap, strict):
    names = [name for source, name, _ in cases.supported(["float32"]) if source == "op_db"][shard::SHARDS]
    results = [run(name, excluded, cap, strict) for name in names]
    unexpected = [
        (result.name, problem)
        for result in results
        for problem in result.problems
        if not known_failures.find(result) and not problem.startswith(known.get(result.name, ()))
    ]
    assert unexpected == []


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_sample(shard):
    assert_shard_passes(shard, Key.KERNEL | Key.COMPOUND, CANNOT_PASS, cap=None, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
def test_decompositions_reach_the_cpu(shard):
    assert_shard_passes(shard, Key.KERNEL, CANNOT_PASS | COMPOSITE_ROUNDS, cap=6, strict=False)
