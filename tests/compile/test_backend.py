"""How graphs reach the back end, what it leaves alone, and what happens when it fails."""

import copy
import os
import warnings

import pytest
import torch
from support import on_device_only, run_python
from torch import nn

import torch_ocl
from torch_ocl.frontend.compiling import UnfusedWarning


@pytest.mark.parametrize("options", [{}, {"backend": "ocl"}, {"mode": "reduce-overhead"}], ids=str)
def test_compile_forward_and_backward(options):
    exact = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    model = copy.deepcopy(exact).to("ocl")
    compiled = torch.compile(model, fullgraph=True, **options)
    for batch in (3, 5):
        x = torch.randn(batch, 4)
        exact(x).pow(3).sum().backward()
        with on_device_only():
            result = compiled(x.to("ocl"))
            result.pow(3).sum().backward()
        torch.testing.assert_close(result.cpu(), exact(x))
        torch.testing.assert_close(model[0].weight.grad.cpu(), exact[0].weight.grad)


def test_a_graph_break_does_not_trace_the_planners():
    from torch._dynamo.utils import counters

    from torch_ocl.runtime.native import core

    x = torch.tensor([0.0, 2, 0, 3]).to("ocl")
    core.clear_routes()
    counters.clear()
    assert torch.compile(lambda x: x.nonzero())(x).tolist() == [[1], [3]]
    assert counters["frames"]["total"] == 1


def test_cpu_graphs_still_go_to_inductor(monkeypatch):
    from torch._inductor import compile_fx

    monkeypatch.setattr(compile_fx, "compile_fx", lambda graph, *_, **__: lambda x: (x - 1,))
    assert torch.compile(lambda x: x + 1)(torch.ones(1)).item() == 0


def test_inductors_tables_and_settings_stay_as_they_were():
    from torch._inductor import config, decomposition, lowering

    def tables():
        aten = {op: function for op, function in lowering.lowerings.items() if "aten" in str(op)}
        return aten, dict(decomposition.decompositions), config.get_config_copy()

    x = torch.rand(4, 4).to("ocl")
    torch.compile(torch.sin)(x)
    before = tables()
    torch.compile(lambda x: (x @ x).cumsum(0).logsumexp(0).erfinv().std())(x)
    assert tables() == before


@pytest.mark.parametrize("in_backward", [False, True])
def test_a_changed_interface_leaves_graphs_unfused_after_one_warning(monkeypatch, in_backward):
    from torch_ocl.compile.inductor import V
    from torch_ocl.compile.scheduling import Scheduling

    def changed(self, node, original=Scheduling.codegen_node):
        if V.graph.is_backward == in_backward:
            raise TypeError("takes 2 positional arguments")
        original(self, node)

    monkeypatch.setattr(Scheduling, "codegen_node", changed)
    x = torch.zeros(3).to("ocl").requires_grad_()
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        torch.compiler.config.patch(force_disable_caches=True),
    ):
        for function in (lambda x: x.sin() * 2, lambda x: x.exp() * 2):
            assert torch.autograd.grad(torch.compile(function)(x).sum(), x)[0].tolist() == [2, 2, 2]
    (warning,) = (warning for warning in caught if warning.category is UnfusedWarning)
    assert "takes 2 positional arguments" in str(warning.message)


def test_a_second_process_loads_the_graph_and_neither_needs_a_compiler(tmp_path):
    script = """
import torch, torch_ocl
from torch._dynamo.utils import counters
x = torch.ones(2, 3).to("ocl").requires_grad_()
with torch_ocl.profile() as profile:
    torch.compile(lambda x, scale: (x * (scale + 1)).square().sum())(x, torch.tensor(2.0)).backward()
assert x.grad.tolist() == [[18] * 3] * 2 and "ocl::fused" in str(profile)
print(counters["aot_autograd"]["autograd_cache_hit"])
"""
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "CXX": "no-such-compiler"}
    runs = [run_python(script, env=environment) for _ in range(2)]
    assert [run.stdout.strip() for run in runs] == ["0", "1"], [run.stderr for run in runs]


def test_the_users_own_pass_still_runs():
    def sines_to_cosines(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
            node.target = torch.ops.aten.cos.default

    compiled = torch.compile(lambda x: x.sin(), options={"post_grad_custom_post_pass": sines_to_cosines})
    assert compiled(torch.zeros(2).to("ocl")).tolist() == [1, 1]


def test_branches_inside_a_graph():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.exp() + 1, lambda x: x.cumsum(0) * 2, (x,))

    compiled = torch.compile(function, fullgraph=True)
    for x in (torch.ones(4), -torch.ones(4)):
        torch.testing.assert_close(compiled(x.to("ocl")).cpu(), x.exp() + 1 if x[0] > 0 else x.cumsum(0) * 2)


def test_a_fused_kernel_can_be_sent_to_the_cpu():
    compiled, x = torch.compile(lambda x: (x * 2).softmax(1)), torch.randn(3, 8)
    compiled(x.to("ocl"))
    with (
        torch_ocl.fallback.force("ocl::fused"),
        torch_ocl.fallback.report() as report,
        warnings.catch_warnings(action="ignore"),
    ):
        torch.testing.assert_close(compiled(x.to("ocl")).cpu(), (x * 2).softmax(1))
    assert [row.op for row in report.rows] == ["ocl::fused"]
