"""How one planner serves functional, in-place and out= calls, and when it plans again."""

import random
import warnings

import pytest
import torch
from support import assert_matches_cpu

from torch_ocl import fallback
from torch_ocl.dispatch import router
from torch_ocl.dispatch.routed_ops import routed_ops
from torch_ocl.dispatch.schemas import find_op
from torch_ocl.kernels.copy import copy, fill
from torch_ocl.plan import decomposition, planner, routine
from torch_ocl.runtime import settings
from torch_ocl.runtime.limits import limited
from torch_ocl.runtime.native import core

pytestmark = pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")
ops = torch.ops.other


def counting(*sizes):
    return torch.arange(float(torch.Size(sizes).numel())).view(sizes)


def define(library, name, inputs, function, outs="Tensor(a!) out", returns=("Tensor", "Tensor(a!)")):
    """An op and its out= form, with CPU kernels."""

    def into(*args, **destinations):
        results = function(*args)
        results = [results] if len(destinations) == 1 else results
        for out, result in zip(destinations.values(), results, strict=True):
            for target, item in zip(out, result, strict=True) if isinstance(out, list) else [(out, result)]:
                target.resize_(item.shape) if target.shape != item.shape else None
                target.copy_(item)
        return None if returns[1] == "()" else out if len(destinations) == 1 else tuple(destinations.values())

    library.define(f"{name}({inputs}) -> {returns[0]}")
    library.define(f"{name}.out({inputs}, *, {outs}) -> {returns[1]}")
    library.impl(name, function, "CPU")
    library.impl(f"{name}.out", into, "CPU")


def transposed_copy(p, self):
    return copy(p, p.empty(self.sizes[::-1], self.dtype), self.transpose(0, 1))


@pytest.fixture(params=["temporary", "view", "routine", "decomposition"])
def turn(request, library):
    """A transposition, which goes wrong if it writes where it has yet to read."""
    define(library, "turn", "Tensor self", lambda self: self.t().clone(memory_format=torch.contiguous_format))
    library.define("turn_(Tensor(a!) self) -> Tensor(a!)")
    library.impl("turn_", lambda self: self.copy_(self.t().clone()), "CPU")
    if request.param == "temporary":
        planner("other::turn")(transposed_copy)
    elif request.param == "view":
        planner("other::turn")(lambda p, self: self.transpose(0, 1))
    else:
        (routine if request.param == "routine" else decomposition)("other::turn")(lambda self: self.t().contiguous())
    return request.param


def test_a_result_never_shares_memory_with_an_argument(turn):
    x = counting(2, 3).to("ocl")
    result = ops.turn(x)
    assert result.tolist() == counting(2, 3).t().tolist()
    assert result.untyped_storage().data_ptr() != x.untyped_storage().data_ptr()


def test_in_place_reads_before_it_writes(turn):
    assert_matches_cpu(ops.turn_, counting(9, 9))


def test_out_may_be_the_input(turn):
    assert_matches_cpu(lambda x: ops.turn.out(x, out=x), counting(9, 9))


def test_out_keeps_its_strides_and_its_neighbours(turn):
    chance = random.Random(0)
    for _ in range(12):
        start, step, flips = chance.randrange(5), chance.randint(1, 3), chance.random() < 0.5

        def call(x, whole, start=start, step=step, flips=flips):
            out = (whole.t() if flips else whole)[1:4, start : start + 2 * step : step]
            assert ops.turn.out(x, out=out) is out
            return out

        assert_matches_cpu(call, counting(2, 3), -counting(12, 12))


@pytest.mark.parametrize("offset", [0, 1, 4])
def test_a_dense_out_may_start_anywhere(turn, offset):
    assert_matches_cpu(
        lambda x, y: ops.turn.out(x, out=y[offset : offset + 6].view(3, 2)), counting(2, 3), counting(12)
    )


@pytest.mark.parametrize("size", [0, 1, 50])
def test_out_is_resized_and_warns_unless_it_was_empty(turn, size):
    for _ in range(2):  # planned, then replayed
        out = torch.empty(size, device="ocl")
        with fallback.forbid(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert find_op("other::turn.out").call([counting(2, 3).to("ocl"), out]) is out
        assert out.tolist() == counting(2, 3).t().tolist()
        assert ["was resized" in str(warning.message) for warning in caught] == [True] * bool(size)


def test_a_resized_out_takes_the_results_strides(library):
    define(library, "same", "Tensor self", torch.clone)
    planner("other::same")(lambda p, self: copy(p, p.empty_like(self), self))
    assert ops.same.out(counting(2, 3).t().to("ocl"), out=torch.empty(0, device="ocl")).stride() == (1, 3)


@pytest.mark.parametrize("size", [0, 2])
@pytest.mark.filterwarnings("ignore:An output with one")
def test_resizing_an_out_that_is_also_an_input_is_left_to_the_cpu(library, size):
    define(library, "longer", "Tensor self", lambda self: torch.zeros(len(self) + 1))
    planner("other::longer")(lambda p, self: fill(p, p.empty([self.sizes[0] + 1], self.dtype), 0))
    x, other = counting(size).to("ocl"), counting(size).to("ocl")
    with fallback.forbid():
        assert ops.longer.out(x, out=other).tolist() == [0] * (size + 1)
    assert ops.longer.out(x, out=x).tolist() == [0] * (size + 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.add(x[:3], 1, out=x[1:]),
        lambda x: torch.add(x, 1, out=x[:1].expand(4)),
        lambda x: torch.add(x, 1, out=x.new_empty(4, dtype=torch.int64)),
        lambda x: x[:1].add_(x.new_empty(3)),
        lambda x: x[1:].copy_(x[:3]),
    ],
    ids=["partial overlap", "expanded", "dtype", "in-place shape", "overlapping copy"],
)
def test_a_wrong_destination_raises_the_cpus_error(call):
    with pytest.raises(RuntimeError) as expected:
        call(counting(4))
    x = counting(4).to("ocl")
    with fallback.forbid(), pytest.raises(RuntimeError) as actual:
        call(x)
    assert str(actual.value) == str(expected.value)
    assert x.tolist() == [0, 1, 2, 3]


def test_one_temporary_may_be_two_results(library):
    outs, returns = "Tensor(a!) a, Tensor(b!) b", ("(Tensor, Tensor)", "(Tensor(a!), Tensor(b!))")
    define(library, "twice", "Tensor self", lambda self: (self.t().contiguous(), self.t().contiguous()), outs, returns)
    planner("other::twice")(lambda p, self: (transposed_copy(p, self),) * 2)
    assert_matches_cpu(lambda x, a, b: ops.twice.out(x, a=a, b=b), counting(2, 3), torch.empty(0), torch.ones(3, 2))
    first, second = ops.twice(counting(2, 3).to("ocl"))
    first.zero_()
    assert second.tolist() == counting(2, 3).t().tolist()


def test_lists_in_every_form(library):
    def turn_all(tensors):
        return [tensor.t().contiguous() for tensor in tensors]

    define(library, "turn_all", "Tensor[] self", turn_all, "Tensor(a!)[] out", ("Tensor[]", "()"))
    library.define("turn_all_(Tensor(a!)[] self) -> ()")
    library.impl("turn_all_", lambda self: torch._foreach_copy_(self, turn_all(self)) and None, "CPU")
    planner("other::turn_all")(lambda p, self: [transposed_copy(p, tensor) for tensor in self])
    squares = [counting(9, 9), counting(2, 2)]
    assert_matches_cpu(ops.turn_all, squares)
    assert_matches_cpu(ops.turn_all_, squares)
    assert_matches_cpu(lambda x, out: ops.turn_all.out(x, out=out), squares, [torch.empty(0), torch.ones(2, 2)])
    assert_matches_cpu(lambda x: ops.turn_all.out(x, out=x), squares)


def test_each_spec_is_bound_to_its_own_argument(library):
    """Numbers, host scalars and absent tensors lie between the tensors, and only some of them take a slot."""
    library.define("spread(int count, Tensor?[] mixed, float[] sizes, Scalar[] values, float last) -> Tensor[]")

    @planner("other::spread", host_scalars=True)
    def spread(p, count, mixed, sizes, values, last):
        assert (count, sizes) == (3, (0.5,))
        given = [spec for spec in (*mixed, *values, last) if spec is not None]
        return [(copy if spec.ndim else fill)(p, p.empty([1], torch.float32), spec) for spec in given]

    for start in (0.0, 10.0):  # the second call replays the first's plan
        first, third = (torch.tensor([start + step], device="ocl") for step in (0, 2))
        results = ops.spread(3, [first, None, torch.tensor(start + 1), third], [0.5], [start + 3, start + 4], start + 5)
        assert [result.item() for result in results] == [start + step for step in range(6)]


@pytest.fixture
def planned(library):
    """The settings at each planning of `filled`, whose planner asks whether `value` is 1 and reads `size`."""
    seen = []
    library.define("filled(Tensor self, Scalar value, float size=1) -> Tensor")

    @planner("other::filled")
    def filled(p, self, value, size):
        seen.append(p.settings)
        return fill(p, p.empty([int(size.value)], self.dtype), -1 if value.equals(1) else value)

    return seen


def test_a_scalar_plans_again_only_as_its_planner_asked(planned):
    x = torch.empty(1, device="ocl")
    for value in (0.5, 0.25, float("inf"), 1.0, 3.0, 1.0):
        assert ops.filled(x, value).item() == (-1 if value == 1 else value)
    assert len(planned) == 2
    assert [len(ops.filled(x, 0.5, size)) for size in (2, 3, 2, 3)] == [2, 3, 2, 3]
    assert len(planned) == 4


def test_more_values_than_a_signature_keeps_stay_right(planned):
    x = torch.empty(1, device="ocl")
    assert [len(ops.filled(x, 0.5, size % 40)) for size in range(80)] == list(range(40)) * 2


@pytest.mark.parametrize("foreach", [False, True])
def test_a_changing_learning_rate_does_not_plan_again(monkeypatch, foreach):
    weight = torch.zeros(4).to("ocl")
    gradient = torch.ones(4).to("ocl")

    def step(rate):
        torch._foreach_add_([weight], [gradient], alpha=-rate) if foreach else weight.add_(gradient, alpha=-rate)

    step(0.5)
    monkeypatch.setattr(router, "resolve", lambda *call: pytest.fail(f"planned {call[0]} again"))
    for rate in (0.25, 0.125, 2.0):
        step(rate)
    assert weight.tolist() == [-2.875] * 4


def test_a_changed_setting_takes_effect_on_the_next_call(planned):
    x = torch.empty(1, device="ocl")

    def plan():
        ops.filled(x, 0.5, 0)
        return planned[-1]

    assert plan().workspace_limit is None
    try:
        settings.change(workspace_limit=5)
        assert plan().workspace_limit == 5
        torch.use_deterministic_algorithms(True)
        assert plan().deterministic
        torch.set_float32_matmul_precision("high")
        assert plan().torch_precision == "high"
        with limited(fp64=False):
            assert plan().limits == (("fp64", False),)
    finally:
        settings.change(workspace_limit=None)
        torch.use_deterministic_algorithms(False)
        torch.set_float32_matmul_precision("highest")
    assert len(planned) == 5


def test_the_cache_is_bounded_and_keeps_what_is_in_use(library, monkeypatch):
    planned = []

    def resolve(name, overload, values, *_):
        tag = values[1]
        planned.append(tag)
        return core.Route.handler(lambda _: tag, [])

    library.define("tagged(Tensor self, int tag) -> int")
    monkeypatch.setattr(router, "resolve", resolve)
    x, tagged = torch.empty(1, device="ocl"), ops.tagged.default
    for tag in range(1, 17_000):
        assert (tagged(x, tag), tagged(x, 0)) == (tag, 0)
    assert core.route_count() <= 2 * 8192
    assert planned.count(0) == 1


def test_no_route_keeps_a_tensor_alive(turn):
    before = torch.ocl.memory_allocated()
    x = counting(2, 3).to("ocl")
    ops.turn.out(x, out=torch.empty(0, device="ocl"))
    with fallback.force("other::turn"):
        ops.turn(x)
    del x
    assert torch.ocl.memory_allocated() <= before


def test_each_form_is_matched_with_a_functional_op_of_the_same_arguments():
    renamed = {}
    for op in map(find_op, routed_ops()):
        if op.functional:
            own = [argument.name for index, argument in enumerate(op.arguments) if index not in op.outs]
            if not set(own) <= {argument.name for argument in op.functional.arguments}:
                renamed[op.name] = op.functional.name
    assert renamed == {}


def test_a_plan_that_holds_a_zero_is_not_reused_for_the_other_sign():
    with limited(fp64=False):
        signs = [
            torch.full((3,), zero, dtype=torch.float64, device="ocl").cpu().signbit().all() for zero in (0.0, -0.0)
        ]
    assert signs == [False, True]
