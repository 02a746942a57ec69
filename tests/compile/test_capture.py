"""`replaying`, on hand-written functions in the style of Inductor's wrappers."""

import gc
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import torch_ocl
from torch_ocl import fallback
from torch_ocl.compile.capture import replaying
from torch_ocl.runtime.native import core

CONSTANT = None


class Wrapped:
    """Counts how often the function itself runs."""

    def __init__(self, function):
        def call(arguments):
            self.runs += 1
            values = list(arguments)
            arguments.clear()
            return function(*values)

        self.runs, self.call = 0, replaying(call)

    def __call__(self, *values):
        arguments = list(values)
        results = self.call(arguments)
        assert not arguments
        return results

    def recorded(self, *values):
        self(*values), self(*values)
        return self


def numbers(count=4, start=0):
    return torch.arange(start, start + count, dtype=torch.float32).to("ocl")


@pytest.fixture(autouse=True)
def no_unexpected_refusal():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*reduce-overhead")
        yield


def test_replays_take_new_inputs_and_leave_earlier_results_alone():
    call = Wrapped(lambda x, y: (x * 2 + y,))
    results = [call(numbers(start=start), numbers())[0] for start in range(5)]
    assert [result.tolist() for result in results] == [[2 * start + 3 * i for i in range(4)] for start in range(5)]
    assert call.runs == 2


def test_every_kind_of_result(monkeypatch):
    monkeypatch.setitem(globals(), "CONSTANT", numbers())

    def function(x, size):
        y = x + CONSTANT
        return y, y, y[1:], x, x[2:].view(torch.int32), CONSTANT[1:], x.new_empty(3), x.new_empty(0), size * 2, None

    call = Wrapped(function).recorded(numbers(), 3)
    x = numbers(8)[4:]
    y, same, tail, given, view, constant, empty, nothing, size, none = call(x, 3)
    assert call.runs == 2 and same is y and given is x and (size, none) == (6, None)
    assert (empty.shape, nothing.shape) == ((3,), (0,)) and constant.tolist() == [1, 2, 3]
    y.add_(1), x.add_(1)
    assert tail.tolist() == [7, 9, 11] and view.view(torch.float32).tolist() == [7, 8]


def test_a_mutation_is_applied_once_in_each_call():
    x, call = numbers(), Wrapped(lambda x: (x.add_(1), ())[1])
    for count in range(1, 5):
        assert call(x) == () and x[0].item() == count == x._version
    assert call.runs == 2


def test_aliasing_among_inputs_is_in_the_signature():
    def function(x, y):
        x.add_(1)
        return (x + y,)

    call = Wrapped(function)
    for starts in ((0, 16), (0, 0), (0, 4), (4, 8), (1, 5), (4, 0)) * 3:
        ours, theirs = numbers(32), torch.arange(32.0)
        for pair in ((ours, theirs), (numbers(32), torch.arange(32.0))):
            x, y = ours[starts[0] :][:8], pair[0][starts[1] :][:8]
            assert_close(call(x, y)[0].cpu(), function(theirs[starts[0] :][:8], pair[1][starts[1] :][:8])[0])
    assert len(call.call.tapes) == 7


def test_an_input_may_move_within_its_storage_unless_the_call_names_a_place():
    data = numbers(16)
    moving, pinned = Wrapped(lambda x: (x * 2,)), Wrapped(lambda x: (x.as_strided([4], [1], 4) + x,))
    for start in (4, 4, 0, 12, 4):
        assert moving(data[start:][:4])[0][0].item() == 2 * start
        assert pinned(data[start:][:4])[0][0].item() == 4 + start
    assert (moving.runs, pinned.runs) == (2, 4)


def test_an_input_that_is_also_a_constant_is_told_apart(monkeypatch):
    monkeypatch.setitem(globals(), "CONSTANT", numbers())
    call = Wrapped(lambda x: (x + CONSTANT,)).recorded(CONSTANT)
    for _ in range(3):
        assert call(numbers(start=1))[0].tolist() == [1, 3, 5, 7]
    assert call(CONSTANT)[0].tolist() == [0, 2, 4, 6]


def test_sizes_numbers_and_settings_each_get_a_tape():
    call = Wrapped(lambda x, count, scale: (x[:count] * (scale * 2) + scale.item(),))
    for size, count, scale in ((4, 2, 1.0), (4, 3, 1.0), (4, 2, 3.0), (8, 2, 1.0)) * 3:
        (y,) = call(numbers(size), count, torch.tensor(scale, dtype=torch.float64))
        assert y.tolist() == [2 * scale * i + scale for i in range(count)]
    assert call.runs == 8
    arguments = numbers(), 2, torch.tensor(1.0, dtype=torch.float64)
    with torch.backends.ocl.mat_mul_precision("high"):
        call(*arguments)
    core.clear_routes()
    call(*arguments)
    assert call.runs == 10


def test_the_tapes_used_longest_ago_are_dropped():
    call, x = Wrapped(lambda x, factor: (x * factor,)), numbers()
    for factor in range(core.CallTapes.MOST + 8):
        call.recorded(x, factor)(x, 0)
    runs = call.runs
    assert len(call.call.tapes) == core.CallTapes.MOST
    assert [(call(x, factor)[0][1].item(), call.runs - runs) for factor in (0, 1)] == [(0, 0), (1, 1)]


def test_a_replay_needs_no_more_memory_than_the_call():
    def call(arguments):
        x, y = arguments
        arguments.clear()
        total = x + y
        del x, y
        for _ in range(3):
            total = total * 2 + total
        return (total,)

    def peak(function):
        arguments = [torch.ones(1 << 16, device="ocl") for _ in range(2)]
        torch.ocl.reset_peak_memory_stats()
        before = torch.ocl.memory_allocated()
        function(arguments)
        return torch.ocl.max_memory_allocated() - before, torch.ocl.memory_allocated() - before

    gc.collect()
    torch.ocl.empty_cache()  # or a slightly larger block may serve
    replayed = replaying(call)
    assert [peak(replayed) for _ in range(4)] == [peak(call)] * 4 and len(replayed.tapes) == 1


def test_random_numbers_are_eagers():
    def draws(function):
        torch.manual_seed(1)
        return torch.stack([function(numbers())[0].cpu() for _ in range(4)])

    call = Wrapped(noisy := lambda x: (torch.rand_like(x) + torch.rand_like(x),))
    assert draws(call).equal(draws(noisy)) and call.runs == 2


def test_a_bad_index_spoils_only_its_own_call():
    good, bad = torch.tensor([1, 3]).to("ocl"), torch.tensor([1, 9]).to("ocl")
    call = Wrapped(lambda x, positions: (x[positions] + 1,)).recorded(numbers(), good)
    (spoiled,) = call(numbers(), bad)
    for _ in range(2):
        with pytest.raises(IndexError, match="out of range"):
            spoiled.tolist()
    assert call(numbers(), good)[0].tolist() == [2, 4] and call.runs == 2


def on_the_cpu(x):
    with fallback.force("aten::mul"), warnings.catch_warnings(action="ignore"):
        return x * 2


def on_another_stream(x):
    torch.ocl.synchronize()
    with torch.ocl.stream(side := torch.ocl.Stream()):
        y = x * 2
    side.synchronize()
    return y


@pytest.mark.parametrize(
    ("double", "cause"),
    [
        (lambda x: x + x[0].item() + numbers(), "reads from the device"),
        (on_the_cpu, "needs the CPU"),
        (lambda x: x * torch.ones(2).sum(), "computes with CPU tensors"),
        (lambda x: x * 2 + 0 * torch.rand(()), "computes with CPU tensors"),
        (on_another_stream, "waits for the device"),
    ],
)
def test_what_cannot_be_replayed_runs_as_it_is_after_one_warning(double, cause):
    x, call = numbers(), Wrapped(lambda x: (double(x.add_(1)),))
    with pytest.warns(UserWarning, match=cause) as warned:
        results = [call(x)[0][0].item() for _ in range(4)]
    assert results == [2, 4, 6, 8] and call.runs == 4 and len(warned) == 1


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x: (x.to("ocl"),), lambda: torch.ones(2)),
        (lambda x: (x.numpy().fill(1),), lambda: torch.zeros(())),
        (lambda x: (x.unsqueeze_(0),), numbers),
        (lambda x: (torch.ones(()),), numbers),
        (lambda x: (x * 2,), lambda: numbers().requires_grad_()),
    ],
)
def test_effects_on_the_host_are_not_lost(function, argument):
    call = Wrapped(function)
    with pytest.warns(UserWarning, match="reduce-overhead"):
        for given in [argument() for _ in range(3)]:
            call(given)
    assert call.runs == 3


def test_an_op_that_is_tagged_unsafe_runs_each_time():
    factors = iter(range(4))

    @torch.library.custom_op("test_capture::scale", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
    def scale(x: torch.Tensor) -> torch.Tensor:
        return x * next(factors)

    wrapper = {"torch": torch}
    exec("def call(args): return (torch.ops.test_capture.scale.default(args.pop()),)", wrapper)
    call = replaying(wrapper["call"])
    with pytest.warns(UserWarning, match="test_capture.scale is tagged cudagraph_unsafe"):
        assert [call([numbers()])[0][1].item() for _ in range(4)] == [0, 1, 2, 3]


def test_a_replay_that_runs_out_of_memory_loses_none():
    x = torch.ones(1 << 18, device="ocl")
    call = Wrapped(lambda x: (x * 2 + x,)).recorded(x)
    gc.collect()
    torch.ocl.empty_cache()
    before, total = torch.ocl.memory_allocated(), torch.ocl.mem_get_info()[1]
    torch.ocl.set_per_process_memory_fraction((torch.ocl.memory_reserved() + 1.5 * x.nbytes) / total)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            call(x)
    finally:
        torch.ocl.set_per_process_memory_fraction(1)
    assert torch.ocl.memory_allocated() == before and call.runs == 2
    assert call(x)[0][0].item() == 3 and call.runs == 3


def test_an_error_during_recording_leaves_no_tape():
    call = Wrapped(lambda x: (x * 2, 1 // (call.runs - 2)))
    call(numbers())
    with pytest.raises(ZeroDivisionError):
        call(numbers())
    assert [call(numbers())[1] for _ in range(2)] == [1, 1] and call.runs == 3


def test_inside_a_users_capture():
    x, graph = numbers(), torch.ocl.Graph()
    call = Wrapped(lambda x: (x * 2,)).recorded(x)
    with torch.ocl.graph(graph):
        (y,) = call(*call(x))
    x.add_(1)
    graph.replay()
    assert y.tolist() == [4, 8, 12, 16]


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        return op(*arguments, **keywords or {})


@pytest.mark.parametrize("observer", [torch_ocl.verify, torch_ocl.profile, Passing])
def test_observers_see_every_op(observer):
    x = numbers()
    call = Wrapped(lambda x: (x * 2,)).recorded(x)
    with observer():
        assert [call(x)[0].tolist() for _ in range(3)] == [[0, 2, 4, 6]] * 3
    call(x)
    assert call.runs == 5


def test_threads_and_streams_share_a_tape():
    call = Wrapped(lambda x: (x * 2 + x,)).recorded(numbers())

    def work(start):
        with torch.ocl.stream(torch.ocl.Stream()):
            return call(numbers(start=start))[0][0].item()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(16))) == list(range(0, 48, 3)) and call.runs == 2


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_with_views_and_mutation(seed):
    def program(*tensors):
        chooser, live = random.Random(seed), list(tensors)
        for _ in range(30):
            a, b = chooser.choice(live), chooser.choice(live)
            match chooser.randrange(5):
                case 0:
                    live.append(a + b)
                case 1:
                    a.add_(1)
                case 2:
                    live.append(a.view(4))
                case 3:
                    a[:2].add_(1)
                case 4 if len(live) > 2:
                    del live[chooser.randrange(len(live))]
        return live

    call = Wrapped(program)
    for start in range(0, 16, 4):
        theirs = [torch.randn(16), torch.randn(4)]
        ours = [tensor.to("ocl") for tensor in theirs]
        results = call(ours[0][start:][:4], ours[1])
        assert_close([tensor.cpu() for tensor in results + ours], program(theirs[0][start:][:4], theirs[1]) + theirs)
    assert call.runs == 2
