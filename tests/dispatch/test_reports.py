"""That no fallback goes unseen."""

import sys
import warnings

import pytest
import torch
from support import run_python

import torch_ocl
from torch_ocl import dispatch, fallback
from torch_ocl.dispatch import Key
from torch_ocl.dispatch.explanations import route_of
from torch_ocl.dispatch.fallback.causes import EXPLICIT
from torch_ocl.dispatch.routed_ops import routed_ops
from torch_ocl.runtime.limits import limited

pytestmark = pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")


@pytest.fixture
def x():
    return torch.eye(2).to("ocl")


@pytest.fixture
def calls(library, x):
    """A fallback of each kind, with its op."""
    library.define("plain(Tensor x) -> Tensor")
    library.impl("plain", torch.clone, "CPU")

    def forced():
        with fallback.force("aten::addmm"):
            torch.addmm(x, x, x)

    return {
        "explicit": ("aten::linalg_eig", lambda: torch.linalg.eig(x)),
        "implicit": ("other::plain", lambda: torch.ops.other.plain(x)),
        "forced": ("aten::addmm", forced),
    }


each_kind = pytest.mark.parametrize("kind", ["explicit", "implicit", "forced"])


def next_line():
    return sys._getframe(1).f_lineno + 1


@each_kind
def test_an_op_warns_once_from_the_users_file(calls, kind):
    op, call = calls[kind]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
        call()
    [warning] = caught
    assert (warning.category, warning.filename) == (torch_ocl.FallbackWarning, __file__)
    assert op in str(warning.message) and f"{kind} fallback" in str(warning.message)


def test_a_warning_made_an_error_stops_every_call_before_it_changes_anything(x):
    for _ in range(2):
        with warnings.catch_warnings(action="error"), fallback.force("neg"), pytest.raises(torch_ocl.FallbackWarning):
            x.neg_()
    assert x.tolist() == [[1, 0], [0, 1]]


@each_kind
def test_forbid_stops_each_kind_and_then_lets_go(calls, kind):
    op, call = calls[kind]
    call()
    with fallback.forbid(), pytest.raises(NotImplementedError, match=f"{op}.*{kind} fallback"):
        call()
    call()


@each_kind
def test_debugging_logs_every_call_with_its_shapes(calls, kind, monkeypatch, caplog):
    op, call = calls[kind]
    monkeypatch.setenv("PYTORCH_DEBUG_OCL_FALLBACK", "On")
    call()
    call()
    assert [f"{op}(float32[2, 2]" in message and kind in message for message in caplog.messages] == [True, True]


def test_disabling_stops_only_implicit_fallback(calls, monkeypatch):
    monkeypatch.setenv("PYTORCH_ENABLE_OCL_FALLBACK", "0")
    calls["explicit"][1]()
    calls["forced"][1]()
    with pytest.raises(NotImplementedError, match="PYTORCH_ENABLE_OCL_FALLBACK is off"):
        calls["implicit"][1]()


def test_a_report_has_a_row_for_each_op_with_the_most_time_first(calls):
    with fallback.report() as outer:
        with fallback.report() as inner:
            calls["forced"][1]()
        for _, call in calls.values():
            call()
    calls["forced"][1]()
    assert {(row.op, row.kind, row.calls) for row in outer.rows} == {
        (op, kind, 2 if kind == "forced" else 1) for kind, (op, _) in calls.items()
    }
    assert [row.seconds for row in outer.rows] == sorted((row.seconds for row in outer.rows), reverse=True)
    assert [(row.calls, row.bytes) for row in inner.rows] == [(1, 32)]
    assert all(text in str(outer) for row in outer.rows for text in (row.op, row.kind, row.reason))


def test_a_row_names_the_users_line_through_pytorchs_modules(x):
    with fallback.report() as report, fallback.force("relu"):
        line = next_line()
        torch.nn.Sequential(torch.nn.ReLU())(x)
    assert [row.location for row in report.rows] == [f"{__file__}:{line}"]


def test_a_backward_op_is_reported_by_its_node_and_the_call_of_backward(x):
    y = x.clone().requires_grad_().view(4)
    with fallback.force("neg"):
        y = y.neg()
        with fallback.report() as report:
            line = next_line()
            y.backward(x.view(4))
    assert [(row.op, row.location) for row in report.rows] == [("aten::neg", f"{__file__}:{line} (NegBackward0)")]


def test_exclusion_is_the_cause_only_where_it_hid_an_entry(x):
    with dispatch.exclude(Key.KERNEL), fallback.report() as report:
        x + x
        torch.linalg.eig(x)
    assert {row.op: row.kind for row in report.rows} == {"aten::add.Tensor": "forced", "aten::linalg_eig": "explicit"}


@pytest.mark.parametrize(
    "name", ["add", "aten::add", "aten.add", "add.Tensor", torch.ops.aten.add, torch.ops.aten.add.Tensor]
)
def test_force_covers_every_form(name, x):
    with fallback.force(name), fallback.report() as report:
        torch.add(x + x, x, out=x).add_(1)
    assert {row.op for row in report.rows} == {"aten::add.Tensor", "aten::add.out", "aten::add_.Tensor"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("aten::admm", "Did you mean aten::addmm"),
        ("add.Tenser", "aten::add.Tensor"),
        ("linear", "splits it"),
        ("view", "a view"),
    ],
)
def test_force_refuses_a_name_that_could_do_nothing(name, message):
    with pytest.raises(ValueError, match=message):
        fallback.force(name)


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("PYTORCH_OCL_FALLBACK_OP", "Did you mean"),
        ("PYTORCH_ENABLE_OCL_FALLBACK", "choices"),
        ("PYTORCH_DEBUG_OCL_FALLBACK", "choices"),
    ],
)
def test_a_bad_variable_is_named(variable, message, monkeypatch):
    monkeypatch.setenv(variable, "admm")
    with pytest.raises(ValueError, match=f"{variable}.*{message}"):
        fallback._read_environment()


def test_ops_named_in_the_environment_are_forced_whenever_they_are_defined(monkeypatch):
    monkeypatch.setenv("PYTORCH_OCL_FALLBACK_OP", " neg, late::double")
    script = """
import torch
libraries = [torch.library.Library(name, "DEF") for name in ("early", "late")]
def define(library):
    library.define("double(Tensor x) -> Tensor")
    library.impl("double", lambda x: 2 * x, "CPU")
define(libraries[0])
import torch_ocl
define(libraries[1])
with torch_ocl.fallback.report() as report:
    print(torch.ops.late.double(torch.ops.early.double(-torch.ones(1).to("ocl"))).item())
print(*sorted(f"{row.op}={row.kind}" for row in report.rows))
"""
    done = run_python(script)
    assert done.stdout == "-4.0\naten::neg=forced early::double=implicit late::double=forced\n", done.stderr


def test_the_explicit_list_names_real_ops():
    in_some_versions = {"aten::linalg_matrix_sqrth", "aten::linalg_polar"}
    assert set(EXPLICIT) - in_some_versions <= {name.partition(".")[0] for name in routed_ops()}


def test_no_factorisation_falls_back_implicitly():
    linalg = [name for name in routed_ops() if "linalg_" in name]
    assert [name for name in linalg if route_of(name).runs == "implicit fallback"] == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.complex64])
def test_printing_needs_no_fallback(dtype):
    host = (torch.randn(3, 2) * 9).to(dtype)
    with fallback.forbid(), limited(fp64=False):
        printed = str(host.to("ocl"))
    assert printed.partition("]]")[0] == str(host).partition("]]")[0]
