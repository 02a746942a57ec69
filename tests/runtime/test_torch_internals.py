"""PyTorch's private names stay in runtime/torch_internals.py. The patches name their targets in strings.

Inductor takes seconds to import, so its names are apart, in compile/inductor.py.
"""

import ast
from pathlib import Path

import pytest
import torch

import torch_ocl

PACKAGE = Path(torch_ocl.__file__).parent
MEMBERS = {*dir(torch.Tensor), *dir(torch.UntypedStorage), *dir(torch.ops.aten.add), *dir(torch.ops.aten.add.Tensor)}


def is_private(name):
    """ATen's ops belong to the dispatcher's interface, whatever their names."""
    return name.startswith("_") and not name.endswith("__") and not hasattr(torch.ops.aten, name)


def private_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for path in (prefix + alias.name for alias in node.names):
                if path.startswith("torch.") and any(map(is_private, path.split("."))):
                    yield path
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            path = ast.unparse(node)
            if path.startswith("torch.") or node.attr in MEMBERS and not path.startswith("self."):
                yield path


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("torch._C.DispatchKey", ["torch._C"]),
        ("import torch.utils._device", ["torch.utils._device"]),
        ("from torch import _decomp, nn", ["torch._decomp"]),
        ("x.untyped_storage()._cdata", ["x.untyped_storage()._cdata"]),
        ("torch._assert_async(torch.ops.aten._cdist_forward(x), torch.__version__, row._replace())", []),
    ],
)
def test_the_search_finds_private_names_and_not_ops(source, found):
    assert list(private_names(source)) == found


def test_no_other_module_uses_private_names():
    found = {
        (file.relative_to(PACKAGE).as_posix(), name)
        for file in PACKAGE.rglob("*.py")
        if file not in (PACKAGE / "runtime/torch_internals.py", PACKAGE / "compile/inductor.py")
        for name in private_names(file.read_text(encoding="utf-8"))
    }
    assert not found
