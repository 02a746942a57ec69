"""Follows docs/adding-an-op.md, with the page's own code."""

import re
from pathlib import Path

import pytest

from torch_ocl import dispatch

PAGE = Path(__file__).parents[2] / "docs" / "adding-an-op.md"
OP, TEMPLATE = "_convert_indices_from_coo_to_csr", "ops/sparse/row_starts.cl"


@pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")
def test_the_tutorial_gives_its_op_a_kernel(override, kernel_kind, tmp_path):
    first_try, planner, kernel, test = re.findall(r"```\w+\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    override(OP)
    exec(first_try, {})

    saved = tmp_path / "row_starts.cl"  # not in the package, where a reader would save it
    saved.write_text(kernel, encoding="utf-8")
    assert TEMPLATE in planner
    exec(planner.replace(TEMPLATE, saved.as_posix()), {"__name__": "row_starts"})
    assert {route.runs for route in dispatch.explain(OP).routes} == {"kernel"}

    names = {}
    exec(test, names)
    names["test_row_starts"](kernel_kind)
