"""A fixed slice of `python -m conformance --compiled`."""

import pytest
from conformance import cases

SLICE = {
    "float32": "as_strided_scatter masked.mean nn.functional.instance_norm nn.functional.prelu unfold var_mean",
    "bfloat16": "clamp logaddexp nn.functional.interpolate.nearest nn.functional.rms_norm scatter tril where",
}


@pytest.mark.parametrize(("name", "dtype"), [(name, dtype) for dtype, names in SLICE.items() for name in names.split()])
def test_entry(name, dtype):
    result = cases.run("compiled", name, dtype, cap=1)
    assert result.trials and (result.status, result.problems, result.fallbacks) == ("right", [], [])
