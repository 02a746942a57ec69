"""The source of every program that a matrix unit is offered for, without a device."""

import itertools
from dataclasses import replace

import torch

from torch_ocl import conv, gemm, targets
from torch_ocl.attention import solvers as attention
from torch_ocl.attention.tunable import Problem as Attention
from torch_ocl.conv import solvers as convolution
from torch_ocl.plan import Builder, Settings
from torch_ocl.runtime.parameters import Packer
from torch_ocl.runtime.templates import ProgramSpec, render
from torch_ocl.targets.profiles import profiles

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
DEVICES = {
    "wmma_gfx11": profiles()["rx7900"].capabilities,
    "wmma_gfx12": profiles()["rx9070"].capabilities,
    "mfma": targets.TARGETS["amd"].with_isa(profiles()["rx7900"].capabilities, 0x90A),
    "xmx8": profiles()["arc-a770"].capabilities,
    "xmx16": profiles()["arc-b580"].capabilities,
}
FORMS = {"fp16": (F16, "highest"), "bf16": (BF16, "highest")} | {
    level: (F32, level) for level in ("default", "high", "highest")
}


def sources(device, form, solvers, name, problem, operands=None):
    """By config, for the launches that multiply."""
    solver, settings = next(solver for solver in solvers if solver.name == name), Settings(precision=FORMS[form][1])
    p, found = Builder(device, settings), {}
    for config in solver.configs(p, problem) if solver.applies(p, problem) else ():
        p = Builder(device, settings)
        solver.plan(p, problem, config, operands or problem.scratch().operands)
        launches = (launch for launch in p.finish().launches if dict(launch.kernel.constants).get("UNIT_DTYPE"))
        specs = dict.fromkeys(ProgramSpec.of(launch, Packer.pack(launch, ""), device) for launch in launches)
        for index, spec in enumerate(specs):
            found[" ".join(map(str, (form, *config.values(), index)))] = render(spec)
    return found


def products(device, form, layouts=((True, True), (False, False))):
    found = {}
    for layout in layouts:
        problem = gemm.Problem(1, 4096, 4096, 4096, FORMS[form][0], *layout, True)
        operands = problem.scratch().operands
        bias = operands.a.as_strided(operands.out.sizes, (0, 0, 1))
        own = sources(device, form, gemm.SOLVERS, "mma", problem, replace(operands, epilogue=gemm.Epilogue(bias)))
        found |= {f"gemm {layout} {label}": source for label, source in own.items()}
    return found


def convolutions(device, form, directions=("forward", "backward_data", "backward_weights")):
    found = {}
    for direction in directions:
        sizes = (32, 128, 28, 28), (128, 128, 3, 3)
        problem = conv.Problem(*sizes, padding=1, dtype=FORMS[form][0], direction=direction).geometry
        own = sources(device, form, convolution.SOLVERS, "split_gemm", problem)
        found |= {f"{direction} {label}": source for label, source in own.items()}
    return found


def attentions(device, form, heads=(64, 128), options=(False, True)):
    """With options, it has a bias, its gradient, dropout, and a head that falls short of its tile."""
    found = {}
    for role, head, has_options in itertools.product(("forward", "query_gradient", "key_gradient"), heads, options):
        size = head - 8 * has_options
        shape = {"batch": 2, "heads": 8, "key_heads": 4, "queries": 1024, "keys": 1024}
        kinds = {"dtype": FORMS[form][0], "is_causal": True, "has_bias": has_options, "role": role}
        problem = Attention(**shape, head_size=size, value_size=size, **kinds)
        operands = problem.scratch().operands
        if has_options:
            draws = replace(operands.others["logsumexp"], dtype=torch.int32)
            gradient = {"grad_bias": operands.unsplit["bias"]} if role == "query_gradient" else {}
            others = operands.others | {"query_draws": draws, "key_draws": draws, "dropout": 0.1}
            operands = replace(operands, others=others, unsplit=operands.unsplit | gradient)
        own = sources(device, form, attention.SOLVERS, "attention_mma", problem, operands)
        found |= {f"{role} {size} {label}": source for label, source in own.items()}
    return found
