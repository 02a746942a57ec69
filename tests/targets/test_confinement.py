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


def identity_checks(source):
    """The lines that read a target's instruction set, or compare something with a maker's or driver's name."""
    lines = []
    for node in ast.walk(ast.parse(source)):
        is_search = isinstance(node, ast.Call) and getattr(node.func, "attr", "") in (
            *("startswith", "endswith", "match", "search", "fullmatch", "find"),
        )
        if (is_search or isinstance(node, ast.Compare)) and re.search(NAMES, ast.unparse(node), re.IGNORECASE):
            lines.append(node.lineno)
        elif isinstance(node, ast.Compare) and re.search(r"\.(isa|target|vendor_id) \S+ [\d'\"]", ast.unparse(node)):
            lines.append(node.lineno)
    return lines


def test_no_kernel_has_assembly_or_asks_who_made_the_device():
    for path in outside_targets(".cl"):
        code = re.sub(r"\{#.*?#\}|//[^\n]*", "", path.read_text(), flags=re.DOTALL)
        assert not re.search(rf"asm\b|__asm|device\.(isa|target|vendor|driver|name)|{NAMES}", code, re.IGNORECASE), path


def test_no_module_has_assembly_or_asks_who_made_the_device():
    for path in outside_targets(".py"):
        assert not re.search(r"\basm\b", path.read_text()) and not identity_checks(path.read_text()), path


@pytest.mark.parametrize(
    "check", ["'NVIDIA' in device.platform.name", "driver.startswith(pocl.PLATFORM)", "id != AMD", "device.isa >= 80"]
)
def test_such_checks_are_recognised(check):
    assert identity_checks(check) == [1]


def test_kernel_lines_fit_120_columns():
    lines = ((path, line) for path in PACKAGE.rglob("*.cl") for line in path.read_text().splitlines())
    assert not [(path.name, line) for path, line in lines if len(line) > 120]
