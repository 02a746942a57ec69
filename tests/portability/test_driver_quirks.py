"""No template holds a construct that a driver is known to get wrong. docs/drivers.md describes them."""

import re

from torch_ocl.runtime.templates import PACKAGE

WIDE_DIVISION = re.compile(r"(?<!int\))get_local_id\(\w+\) *(/|>>)")


def test_a_local_id_is_narrowed_before_it_is_divided():
    assert WIDE_DIVISION.search("(int)(get_local_id(0) / 8)") and not WIDE_DIVISION.search("(uint)get_local_id(0) / 8")
    templates = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.cl")}
    assert templates and not [path for path, text in templates.items() if WIDE_DIVISION.search(text)]
