import threading

import pytest
import torch

from torch_ocl import dispatch, fallback, ops
from torch_ocl.dispatch import ALWAYS_ON, Key, router
from torch_ocl.dispatch.fallback import reports
from torch_ocl.dispatch.keys import active_keys
from torch_ocl.dispatch.routed_ops import is_routed
from torch_ocl.dispatch.schemas import find_op
from torch_ocl.plan import Declined, Kernel, decomposition, planner, require, routine, table
from torch_ocl.runtime import launcher, settings

pytestmark = pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")


def active():
    return active_keys(settings.current())


def values(*numbers):
    return torch.tensor(numbers, dtype=torch.float32).to("ocl")


def causes(function):
    with fallback.report() as report:
        function()
    return [(row.op, row.kind, row.reason) for row in report.rows]


def test_every_key_has_a_catch_all_in_order_of_priority():
    assert list(router.CATCH_ALLS) == list(Key)


def test_guards_nest_and_exclusion_wins():
    assert active() == ALWAYS_ON
    with dispatch.include(Key.PROFILE | Key.VERIFY):
        with dispatch.exclude(Key.VERIFY | Key.KERNEL), dispatch.include(Key.VERIFY):
            assert active() == (ALWAYS_ON | Key.PROFILE) & ~Key.KERNEL
        assert active() == ALWAYS_ON | Key.PROFILE | Key.VERIFY
    assert active() == ALWAYS_ON


def test_undefined_has_no_effect():
    with dispatch.include(Key.UNDEFINED), dispatch.exclude(Key.UNDEFINED):
        assert active() == ALWAYS_ON


def test_a_guard_made_earlier_adds_to_the_state_that_it_is_entered_in():
    guards = dispatch.exclude(Key.KERNEL), dispatch.exclude(Key.COMPOUND), fallback.force("add"), fallback.force("mul")
    with guards[0], guards[1], guards[2], guards[3]:
        assert active() == Key.BACKEND_SELECT | Key.FALLBACK
        assert settings.current().forced_ops == {"aten::add", "aten::mul"}


def test_an_exception_undoes_a_guard():
    with pytest.raises(KeyError), dispatch.exclude(Key.KERNEL):
        raise KeyError
    assert active() == ALWAYS_ON


def test_a_guard_leaves_other_threads_alone():
    seen = []
    with dispatch.exclude(Key.KERNEL):
        thread = threading.Thread(target=lambda: seen.append(active()))
        thread.start()
        thread.join()
    assert seen == [ALWAYS_ON]


def test_a_guard_reaches_the_backward_pass():
    seen = []
    x = values(1).requires_grad_()
    x.register_hook(lambda _: seen.append(active()))
    for keys in (Key.KERNEL, Key.UNDEFINED):
        with dispatch.exclude(keys):
            x.view(1).backward(values(1))
    assert seen == [ALWAYS_ON & ~Key.KERNEL, ALWAYS_ON]


@pytest.fixture
def three_ways(override):
    """Makes `neg` tell which key ran it: the kernel gives its input, and the decomposition gives 7."""
    override("neg")
    planner("neg")(lambda p, self: self)
    decomposition("neg")(lambda self: values(7))


def test_excluding_keys_bisects(three_ways):
    x = values(1)
    assert x.neg().item() == 1
    with dispatch.exclude(Key.KERNEL):
        assert x.neg().item() == 7
        with dispatch.exclude(Key.COMPOUND):
            assert x.neg().item() == -1
            assert causes(x.neg) == [
                ("aten::neg", "forced", "dispatch.exclude() turned off Key.KERNEL and Key.COMPOUND")
            ]
            with dispatch.exclude(Key.FALLBACK), pytest.raises(NotImplementedError, match="Key.FALLBACK is excluded"):
                x.neg()
    assert x.neg().item() == 1


def test_explain_follows_the_keys_in_force(three_ways):
    def running():
        return dispatch.explain("aten::neg").routes[0].key

    assert running() == Key.KERNEL
    assert all(key.name in str(dispatch.explain("neg")) for key in Key)
    with dispatch.exclude(Key.KERNEL):
        assert running() == Key.COMPOUND
    with fallback.force("neg"):
        assert running() == Key.FALLBACK
        assert "forced fallback" in str(dispatch.explain("neg"))


@pytest.mark.parametrize(
    ("op", "runs"),
    [
        ("linalg_eig", "explicit fallback"),
        ("linear", "composite"),
        ("view", "native"),
        ("cudnn_convolution", "unsupported"),
    ],
)
def test_explain_knows_ops_without_kernels(op, runs):
    assert dispatch.explain(op).routes[0].runs == runs


def refuse(*_):
    raise Declined("not today")


def test_a_declined_call_goes_to_the_next_key(override):
    override("neg", "abs")
    planner("neg", "abs")(refuse)
    decomposition("abs")(lambda self: values(7))
    assert causes(values(1).neg) == [("aten::neg", "explicit", "not today")]
    assert values(1).abs().item() == 7


def test_a_routine_may_decline(override):
    override("neg")
    routine("neg")(lambda self: launcher.run(refuse, self))
    x = values(1)
    assert causes(x.neg_) == [("aten::neg_", "explicit", "not today")]
    assert x.item() == -1


@pytest.mark.parametrize("register", [planner, routine, decomposition])
def test_an_invalid_call_raises_pytorchs_error_even_where_fallback_is_forbidden(override, register):
    override("neg")
    register("neg")(lambda *_: require(False, "it looks wrong"))
    with fallback.forbid(), fallback.report() as report, pytest.raises(RuntimeError, match="on a bool tensor"):
        torch.tensor([True]).to("ocl").neg()
    assert not report.rows and not reports._warned


def test_an_invalid_call_that_the_cpu_accepts_is_an_explicit_fallback(override):
    override("neg")
    planner("neg")(lambda *_: require(False, "it looks wrong"))
    x = values(1)
    with fallback.forbid(), pytest.raises(NotImplementedError, match="it looks wrong"):
        x.neg_()
    assert x.item() == 1
    assert causes(x.neg) == [("aten::neg", "explicit", "it looks wrong")]


def test_a_decomposition_that_leads_back_to_its_op_ends_on_the_cpu(override):
    override("neg")
    decomposition("neg")(lambda self: self.clone().neg_())
    for _ in range(2):
        assert [(op, kind) for op, kind, _ in causes(values(1).neg)] == [("aten::neg_", "implicit")]
    assert values(1).neg().item() == -1


def test_a_kernel_that_does_not_build_is_reported_though_a_decomposition_exists(override, tmp_path):
    template = tmp_path / "broken.cl"
    template.write_text('{% call kernel_for_each("i") %} no_such_thing; {% endcall %}')
    override("neg")
    planner("neg")(lambda p, self: p.launch_each(Kernel(str(template)), 1, x=self) or self)
    decomposition("neg")(lambda self: values(7))
    [(_, kind, reason)] = causes(values(1).neg)
    assert kind == "explicit" and "could not build" in reason and "no_such_thing" in reason
    assert values(1).neg().item() == -1
    with fallback.forbid(), pytest.raises(NotImplementedError, match="no_such_thing"):
        values(1).neg()


def test_a_planner_can_take_an_op_that_the_cpu_also_takes_from_its_composite(override):
    override("silu_backward")
    planner("silu_backward")(lambda p, gradient, self: gradient)
    gradient, x = values(3).requires_grad_(), values(1)
    result = torch.ops.aten.silu_backward(gradient, x)
    assert result.item() == 3
    assert result.grad_fn.name() == torch.ops.aten.silu_backward(gradient.cpu(), x.cpu()).grad_fn.name()


def test_every_entry_is_for_an_op_that_reaches_the_keys():
    ops.load()
    names = {name for name in [*table.KERNELS, *table.COMPOUNDS] if name.startswith("aten::")} - {"aten::copy_"}
    routed = map(find_op, filter(is_routed, torch._C._dispatch_get_all_op_names()))
    reached = {form.name for op in routed for form in (op, op.functional) if form}
    later = {"aten::_upsample_lanczos2d_aa", "aten::_upsample_lanczos2d_aa_backward"}
    removed = {"aten::cholesky"} if torch.__version__ >= "2.14" else set()
    assert names - reached <= (later if torch.__version__ < "2.13" else removed)


def test_mixed_devices_are_refused_but_a_cpu_scalar_and_cpu_indices_are_not():
    x = values(1, 2)
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device.*argument other"):
        x + torch.ones(2)
    with dispatch.exclude(Key.KERNEL):
        assert (x + torch.tensor(1.0)).tolist() == [2, 3]
        assert x[torch.tensor([1])].tolist() == [2]


def test_no_planner_sees_a_cpu_tensor_with_backend_select_excluded():
    with dispatch.exclude(Key.BACKEND_SELECT):
        [(_, kind, reason)] = causes(lambda: values(1, 2) + torch.ones(2))
    assert (kind, reason) == ("explicit", "an argument is on another device")
