"""What belongs to one vendor or driver stays in targets/."""

import ast
import re
from pathlib import Path

import pytest

import torch_ocl

PACKAGE = Path(torch_ocl.__file__).parent
NAMES = r"nvidia|\bamd\b|\bintel\b|\barm\b|\bapple\b|\bmali\b|\bmesa\b|rusticl|pocl|portable computing|clvk|oclgrind"


def outside_targets(*suffixes):
    paths = (path for path in PACKAGE.rglob("*") if path.suffix in suffixes)
    return [path for path in paths if path.relative_to(PACKAGE).parts[0] != "targets"]


def is_check(node):
    searches = ("startswith", "endswith", "match", "search", "fullmatch", "find")
    return isinstance(node, ast.Compare) or isinstance(node, ast.Call) and getattr(node.func, "attr", "") in searches


def identity_checks(source):
    """The lines that compare something with a maker's or driver's name, or with an instruction set's version."""
    pattern = re.compile(rf"{NAMES}|\.(isa|target|vendor_id) \S+ [\d'\"]", re.IGNORECASE)
    return [node.lineno for node in ast.walk(ast.parse(source)) if is_check(node) and pattern.search(ast.unparse(node))]


def test_no_kernel_has_assembly_or_asks_who_made_the_device():
    for path in outside_targets(".cl"):
        code = re.sub(r"\{#.*?#\}|//[^\n]*", "", path.read_text(), flags=re.DOTALL)
        assert not re.search(rf"asm\b|__asm|device\.(isa|target|vendor|driver|name)|{NAMES}", code, re.IGNORECASE), path


def test_no_module_has_assembly_or_asks_who_made_the_device():
    for path in outside_targets(".py"):
        texts = (str(node.value) for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant))
        assert not re.search(r"\basm\b", "\n".join(texts)) and not identity_checks(path.read_text()), path


@pytest.mark.parametrize(
    "check", ["'NVIDIA' in device.platform.name", "driver.startswith(pocl.PLATFORM)", "id != AMD", "device.isa >= 80"]
)
def test_such_checks_are_recognised(check):
    assert identity_checks(check) == [1]


def test_kernel_lines_fit_120_columns():
    lines = ((path, line) for path in PACKAGE.rglob("*.cl") for line in path.read_text().splitlines())
    assert not [(path.name, line) for path, line in lines if len(line) > 120]
