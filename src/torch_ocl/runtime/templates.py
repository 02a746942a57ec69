"""Renders a kernel's template to OpenCL C."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from torch_ocl import targets
from torch_ocl.plan import Capabilities, Kernel, Launch
from torch_ocl.plan.dtypes import c_type
from torch_ocl.plan.layout import Shape
from torch_ocl.runtime.parameters import Packer, Parameter

if TYPE_CHECKING:
    import jinja2

PACKAGE = Path(__file__).parent.parent
_DEFINITIONS = re.compile(r"INLINE \w+ (\w+)\(|#define (\w+)|(?:typedef .*|\n}) (\w+);")
_PRELUDE = (
    '{% include "runtime/prelude.cl" %}{% from "runtime/kernel.cl" import kernel, kernel_for_each with context %}'
)


@dataclass(frozen=True)
class ProgramSpec:
    """All that a program's source depends on."""

    kernel: Kernel
    parameters: tuple[Parameter, ...]
    local: Shape
    is_wide: bool
    device: Capabilities

    @classmethod
    def of(cls, launch: Launch, packer: Packer, device: Capabilities) -> ProgramSpec:
        return cls(launch.kernel, tuple(packer.parameters), launch.local, packer.is_wide, device)

    @property
    def name(self) -> str:
        return f"ocl_{Path(self.kernel.name).stem}"


def render(spec: ProgramSpec) -> str:
    return _template(spec.kernel.template).render(
        {parameter.name: parameter for parameter in spec.parameters} | dict(spec.kernel.constants),
        program=spec,
        device=spec.device,
        target_header=targets.of(spec.device).header(spec.device),
        matrix_unit=targets.matrix_unit(spec.device),
        local_size=spec.local,
    )


@functools.cache
def render_built_ins(fp64: bool) -> str:
    return _environment().get_template("runtime/built_ins.cl").render(fp64=fp64)


@functools.cache
def _template(path: str) -> jinja2.Template:
    return _environment().from_string(_PRELUDE + (PACKAGE / path).read_text(encoding="utf-8"))


@functools.cache
def _environment() -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PACKAGE),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters["c_type"] = lambda dtype: c_type(dtype).value
    environment.filters["c_name"] = lambda dtype: c_type(dtype).name
    environment.filters["suffixed"] = _suffixed
    return environment


def _suffixed(source: str, suffix: str) -> str:
    """Renames the functions, macros and types that `source` defines, since C has no namespaces."""
    names = {name for groups in _DEFINITIONS.findall(source) for name in groups}
    return re.sub(r"\b[A-Za-z_]\w*", lambda word: word[0] + suffix * (word[0] in names), source)
