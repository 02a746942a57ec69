import re
from pathlib import Path

import pytest
import torch

import torch_ocl
from torch_ocl.runtime import devices, programs
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.native import core

PAGE = Path(__file__).parents[2] / "docs" / "user-kernels.md"
SOURCE = "const index_t i = get_global_id(0); STORE(y, i, factor * LOAD(x, i));"
scale = torch_ocl.kernel("scale", inputs=["x", "factor"], outputs=["y"], source=SOURCE)


@pytest.fixture(scope="module")
def page():
    names = {"__name__": "page"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)), names)
    return names


def test_the_page_gives_a_gradient(page):
    assert page["x"].grad.tolist() == [3] * 4


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_the_pages_op_compiles(page, mode):
    compiled = torch.compile(lambda x: (page["scaled"](x + 1, 3.0) ** 2).sum(), fullgraph=True, mode=mode)
    for _ in range(4):
        x = torch.randn(5, device="ocl", requires_grad=True)
        compiled(x).backward()
        torch.testing.assert_close(x.grad.cpu(), 18 * (x.detach().cpu() + 1))


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.slow)])
def test_any_layout_gives_the_same_values_and_nothing_else_changes(dtype):
    whole = torch.randn(6, 8).to(dtype).to("ocl")
    for x in (whole, whole.t(), whole[1:, ::2], whole[0].expand(3, 8), whole[2, 3], whole[:0]):
        room = torch.ones(*x.shape, 2, dtype=dtype, device="ocl")
        scale(x=x, factor=2.0, y=room[..., 0])
        assert room.cpu().equal(torch.stack([2 * x.cpu(), torch.ones(x.shape, dtype=dtype)], -1))


def test_work_items_beyond_the_global_size_do_not_run_or_count():
    source = "for (int i = get_global_id(0); i < y_numel; i += get_global_size(0)) y[i] += 1;"
    y = torch.zeros(700, device="ocl")
    torch_ocl.kernel("count", outputs=["y"], source=source)(y=y, global_size=3)
    assert y.cpu().eq(1).all()


def test_strides_constants_header_and_names_that_jinja_knows():
    source = """\ufeff// {{ not a template }} {% raw %} {# é\r
        const int row = get_global_id(1), column = get_global_id(0);\r
        const int pair[1][1] = {{OFFSET}};
        writes[row * range_sizes[1] + column] = twice(range[row * range_strides[0] + column * range_strides[1]])
            + pair[0][0] + device;  // the end"""
    header = "float twice(float x) { return TWO * x; }"
    kernel = torch_ocl.kernel(
        "strided", inputs=["range", "device"], outputs=["writes"], source=source, header=header, contiguous=False
    )
    x, y = torch.randn(5, 3).t(), torch.empty(3, 5, device="ocl")
    kernel(range=x.to("ocl"), device=4, writes=y, global_size=(5, 3), constants={"OFFSET": -1, "TWO": 2.0})
    torch.testing.assert_close(y.cpu(), 2 * x + 3)


def test_numbers_and_constants_are_as_precise_as_the_tensors():
    y = torch.zeros(1, dtype=torch.float64).to("ocl")
    kernel = torch_ocl.kernel("precise", inputs=["a"], outputs=["y"], source="y[0] = a + B;")
    if devices.device().capabilities.fp64:
        kernel(a=0.1, y=y, constants={"B": 0.7})
        assert y.item() == 0.1 + 0.7
    with limited(fp64=False), pytest.raises(ValueError, match="precise: no fp64"):
        kernel(a=0.1, y=y, constants={"B": 0.7})


def test_work_groups():
    source = """
        __local float shared[8];
        shared[get_local_id(0)] = x[get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        y[get_global_id(0)] = shared[7 - get_local_id(0)];"""
    reverse = torch_ocl.kernel("reverse", inputs=["x"], outputs=["y"], source=source)
    x, y = torch.randn(4, 8).to("ocl"), torch.empty(4, 8, device="ocl")
    reverse(x=x, y=y, local_size=8)
    assert y.cpu().equal(x.cpu().flip(1))
    for options, cause in [({}, "needs a local_size"), ({"local_size": 5}, "multiple"), ({"local_size": 0}, "least")]:
        with pytest.raises(ValueError, match=cause):
            reverse(x=x, y=y, **options)
    with limited(work_group=4), pytest.raises(ValueError, match="over the device's 4"):
        reverse(x=x, y=y, local_size=8)


def test_it_is_replayed_profiled_and_captured():
    x, y = torch.ones(9, device="ocl"), torch.empty(9, device="ocl")
    scale(x=x, factor=2.0, y=y)
    routes, version = core.route_count(), y._version
    scale(x=x, factor=3.0, y=y)
    assert core.route_count() == routes and y._version > version and y.tolist() == [3] * 9
    with torch_ocl.profile() as profile:
        scale(x=x, factor=4.0, y=y)
    assert [(row.name, row.launches) for row in profile.by_kernel()] == [("scale", 1)]
    with torch_ocl.verify():
        scale(x=x, factor=4.0, y=y)
    graph = torch.ocl.Graph()
    with torch.ocl.graph(graph):
        scale(x=y, factor=2.0, y=y)
    graph.replay()
    graph.replay()
    assert y.tolist() == [16] * 9


@pytest.mark.parametrize(("line", "obeys_directives"), [("y[0] = missing;", True), ("x[0] = 1;", False)])
def test_a_build_error_quotes_the_line(line, obeys_directives, monkeypatch):
    if not obeys_directives:  # as NVIDIA's compiler
        build = programs.ProgramCache._compile
        monkeypatch.setattr(
            programs.ProgramCache, "_compile", lambda self, code: build(self, code.replace("#line", "//"))
        )
    broken = torch_ocl.kernel("broken", inputs=["x"], outputs=["y"], source=f"int a = 0;\n  {line}\nint b = 0;")
    with pytest.raises(RuntimeError, match=rf"broken does not build:\n.*source:2:.*\n    {re.escape(line)}"):
        broken(x=torch.ones(1, device="ocl"), y=torch.ones(1, device="ocl"))


def test_wrong_calls_name_their_cause():
    x = torch.ones(4, device="ocl")
    for change, cause in [
        ({"z": x}, "takes"),
        ({"x": x.cpu()}, "x must be a dense tensor on ocl"),
        ({"y": 1.0}, "y must be a tensor"),
        ({"factor": "2"}, "factor must be"),
        ({"y": x[:1].expand(4)}, "expanded"),
        ({"x": x.clone().requires_grad_()}, "custom_op"),
        ({"constants": {"N": "1; }"}}, "constant N"),
        ({"constants": {"a b": 1}}, "no name"),
        ({"global_size": -1}, "global_size"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=cause):
            scale(**{"x": x, "factor": 2.0, "y": x} | change)
    with limited(argument_bytes=64), pytest.raises(ValueError, match="device allows 64"):
        scale(x=x, factor=2.0, y=x)
    with pytest.raises(ValueError, match="named twice"):
        torch_ocl.kernel("twice", inputs=["x"], outputs=["x"], source="")
