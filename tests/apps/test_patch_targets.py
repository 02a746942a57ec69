"""A patch whose target has gone is skipped in silence, so the pinned versions must have them all."""

import pytest

from torch_ocl.compat.table import hugging_face_rows, lightning_rows
from torch_ocl.frontend import patching


@pytest.mark.parametrize("target", [patch.target for patch in (*hugging_face_rows.ROWS, *lightning_rows.ROWS)])
def test_the_pinned_version_has_the_target(target):
    assert patching.find(target)
