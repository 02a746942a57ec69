"""The fixed slice of `make conformance` that `make test` runs."""

import pytest
import torch

from conformance import cases, known_failures

SAMPLES = 2
SLICE = [
    ("op_db", "addcmul", "bfloat16"),
    ("op_db", "diagonal_scatter", "float16"),
    ("op_db", "gather", "float32"),
    ("op_db", "kthvalue", "int64"),
    ("op_db", "logical_xor", "bool"),
    ("op_db", "logsumexp", "float64"),
    ("op_db", "linalg.eigvals", "float32"),
    ("op_db", "to_sparse", "float32"),
    ("module_db", "nn.PReLU", "float32"),
    ("optim_db", "optim.SGD", "float32"),
]


@pytest.mark.parametrize(("source", "name", "dtype"), SLICE)
def test_case(source, name, dtype):
    result = cases.run(source, name, dtype, SAMPLES)
    assert result.trials and known_failures.surprise(result) is None
    assert (result.status == "right") == (known_failures.find(result) is None)
    assert dtype == "float64" or bool(result.fallbacks) == (name == "linalg.eigvals")


def test_known_failures_name_real_entries():
    entries = {name for source in cases.SOURCES for name in cases.entries(source)}
    later = {f"nn.functional.linear_cross_entropy.{variant}" for variant in ("chunked", "chunked_none")}
    assert {name for failure in known_failures.KNOWN for name in failure.names} - entries <= (
        later if torch.__version__ < "2.13" else set()
    )
