"""That an op on the CPU leaves what it would have left on the device."""

import random

import pytest
import torch
import torch.nn.functional as F
from support import moved
from torch.utils._pytree import tree_map_only

from torch_ocl import dispatch, fallback
from torch_ocl.dispatch import Key
from torch_ocl.dispatch.fallback.staging import Staging
from torch_ocl.dispatch.values import tensors_in
from torch_ocl.runtime import settings

pytestmark = pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")


@pytest.fixture(autouse=True)
def no_kernels():
    with dispatch.exclude(Key.KERNEL | Key.COMPOUND):
        yield


def assert_as_on_cpu(function, *args):
    outcomes = {}
    for device in ("cpu", "ocl"):
        given = tree_map_only(torch.Tensor, lambda tensor, device=device: moved(tensor, device), args)
        outcomes[device] = tensors_in([function(*given), given])
    for ours, theirs in zip(outcomes["ocl"], outcomes["cpu"], strict=True):
        assert ours.is_ocl
        torch.testing.assert_close(moved(ours, "cpu"), theirs, rtol=0, atol=0, check_stride=True)


CALLS = {
    "in place on a strided view": lambda x: x[:, ::2].mul_(2),
    "in place with itself": lambda x: x.mul_(x),
    "in place on interleaved views": lambda x: x[:, ::2].add_(x[:, 1::2]),
    "in place on an expanded tensor": lambda x: x[:1].expand(3, 4).fill_(1),
    "out resized": lambda x: torch.exp(x.t(), out=x.new_empty(0)),
    "out resized by its data": lambda x: torch.nonzero(x > 0, out=x.new_empty(0, dtype=torch.int64)),
    "out strided": lambda x: torch.cumsum(x[0], 0, out=x.clone()[:, 1]),
    "out in the input's storage": lambda x: torch.add(x[0], x[1], out=x[3]),
    "two outs": lambda x: torch.sort(x, out=(x.new_empty(0), x.new_empty(0, dtype=torch.int64))),
    "a list changed": lambda x: torch._foreach_mul_([x[0], x[2], x[0]], 3),
    "a list returned": lambda x: torch._foreach_neg([x[0], x.t()]),
    "optional tensors": lambda x: (x[:, torch.tensor([1, 0]).to(x.device)], x.clamp(max=x[0])),
    "a number's type promotion": lambda x: x.int() * 2.5,
    "a CPU scalar's type promotion": lambda x: x.int() * torch.tensor(2.5, dtype=torch.float64),
    "a device argument": lambda x: torch.arange(3, device=x.device),
    "storage outside the input": lambda x: torch.as_strided_copy(x[1], (2, 2), (1, 4), 1),
    "two dtypes in one storage": lambda x: x[1].add_(x.view(torch.uint8)[1, 3:15:3].float()),
    "lazy conjugation": lambda x: (
        torch.view_as_complex(x.view(2, 4, 2)).conj() @ torch.view_as_complex(x.view(4, 2, 2))
    ),
    "column-major results": lambda x: torch.linalg.qr(x),
    "empty tensors": lambda x: torch.cat([x[:0], x[4:]]),
    "running statistics": lambda x: F.batch_norm(x[:2], x[2], x[3].abs_(), training=True),
    "statistics alone": lambda x: torch.batch_norm_update_stats(x[:2], x[2], x[3], 0.5),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_results_strides_and_mutations(call):
    assert_as_on_cpu(call, torch.randn(4, 4))


def test_staging_keeps_the_layout_and_overlap_of_any_views():
    chance = random.Random(0)
    whole = torch.arange(200.0).to("ocl")
    for _ in range(200):
        views = []
        for _ in range(chance.randint(1, 4)):
            sizes = [chance.randrange(4) for _ in range(chance.randrange(4))]
            views.append(whole.as_strided(sizes, [chance.randrange(7) for _ in sizes], chance.randrange(100)))
        copies = Staging(views).values
        expected = torch.arange(200.0)
        mirrors = [expected.as_strided(view.shape, view.stride(), view.storage_offset()) for view in views]
        for first in (copies[0], mirrors[0]):
            first.fill_(-1)
        for copy, mirror in zip(copies, mirrors, strict=True):
            assert copy.stride() == mirror.stride() and torch.equal(copy, mirror)


def test_a_thin_slice_of_a_large_tensor_moves_only_its_elements():
    large = torch.zeros(1024, 512).to("ocl")
    with fallback.report() as report:
        large[:, 3].add_(1)
    assert report.rows[0].bytes == 2 * 1024 * 4
    assert large.cpu().sum(0).tolist() == [0, 0, 0, 1024] + [0] * 508


def test_a_fallback_counts_as_one_change_for_autograd():
    x = torch.ones(2).to("ocl")
    before = x._version
    x.mul_(2)
    assert x._version == before + 1


def test_results_go_where_pytorch_puts_them():
    x = torch.ones(3, 2, 1).to("ocl")
    assert torch.ones_like(x, device="cpu").is_cpu
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, torch.tensor([3, 2]))
    assert packed.data.is_ocl and packed.batch_sizes.is_cpu


def test_cpu_autocast_and_a_default_device_do_not_reach_the_fallback():
    x = torch.ones(2, 2).to("ocl")
    with torch.autocast("cpu"), torch.device("ocl"):
        product = x @ x
    assert (product.dtype, product.tolist()) == (torch.float32, [[2, 2], [2, 2]])


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.clone().normal_(),
        lambda x: torch.rand(64, device="ocl"),
        lambda x: torch.native_dropout(x, 0.5, True)[0],
    ],
)
def test_the_devices_seed_decides_and_the_cpus_stream_is_left_alone(draw):
    x = torch.ones(64).to("ocl")
    host_state = torch.get_rng_state()
    draws = []
    for seed in (1, 1, 1 + 2**32):
        torch.ocl.manual_seed(seed)
        draws.append([draw(x).tolist(), draw(x).tolist()])
    assert draws[0] == draws[1] != draws[2]
    assert draws[0][0] != draws[0][1]
    assert torch.equal(torch.get_rng_state(), host_state)


def test_a_given_generator_decides_and_must_be_the_devices():
    state = torch.ocl.get_rng_state()
    first, second = (torch.rand(8, device="ocl", generator=torch.Generator("ocl").manual_seed(5)) for _ in range(2))
    assert first.tolist() == second.tolist()
    assert torch.equal(torch.ocl.get_rng_state(), state)
    with pytest.raises(RuntimeError, match="device type for generator but found 'cpu'"):
        torch.rand(8, device="ocl", generator=torch.Generator())


def test_another_librarys_op_defined_after_our_import(library):
    library.define("count(Tensor x, Tensor? tally, Tensor[] more) -> (Tensor, int)")
    library.impl("count", lambda x, tally, more: (x + sum(more), int(tally.add_(1).sum())), "CPU")  # undeclared
    assert_as_on_cpu(lambda x: torch.ops.other.count(x[0], x[1], [x[2], x[3]]), torch.randn(4, 4))


def test_another_librarys_view_stays_a_view(library):
    library.define("tail(Tensor(a) x) -> Tensor(a)")
    library.impl("tail", lambda x: x[1:], "CPU")
    x = torch.arange(9.0).to("ocl")
    torch.ops.other.tail(x[5:]).zero_()
    assert x.tolist() == [0, 1, 2, 3, 4, 5, 0, 0, 0]


@pytest.mark.parametrize(
    "layer", [lambda: torch.nn.LSTM(3, 4), lambda: torch.nn.GRU(3, 4), lambda: torch.nn.RMSNorm(3)]
)
def test_ops_that_pytorch_calls_only_on_an_accelerator(layer):
    x, model = torch.randn(2, 5, 3), layer()
    outcomes = []
    for device in ("cpu", "ocl"):
        leaf = x.to(device).detach().requires_grad_()
        results = tensors_in(model.to(device)(leaf))
        gradients = torch.autograd.grad(sum(result.exp().sum() for result in results), [leaf, *model.parameters()])
        outcomes.append([tensor.cpu() for tensor in (*results, *gradients)])
    torch.testing.assert_close(*outcomes)


def test_a_composite_that_refuses_our_device_is_skipped():
    x = torch.tensor([[1.0, 2, 2]]).to("ocl")
    with settings.scoped(excluded_keys=Key.KERNEL.value):
        assert torch.mode(x, out=(x.new_empty(0), x.new_empty(0, dtype=torch.int64)))[0].item() == 2
        assert F.conv1d(x[None], x[None]).item() == 9


def test_attention():
    x = torch.randn(1, 2, 5, 4)
    attention = torch.ops.aten._scaled_dot_product_fused_attention_overrideable
    expected = F.scaled_dot_product_attention(x, x, x)
    x = x.to("ocl")
    torch.testing.assert_close(attention(x, x, x)[0].cpu(), expected)
    torch.testing.assert_close(F.scaled_dot_product_attention(x, x, x).cpu(), expected)


def test_an_op_with_no_cpu_kernel_says_so(library):
    library.define("elsewhere(Tensor x) -> Tensor")
    with pytest.raises(NotImplementedError, match="other::elsewhere .* no CPU kernel"):
        torch.ops.other.elsewhere(torch.empty(1, device="ocl"))


@pytest.mark.filterwarnings("ignore")
def test_quantized_tensors_are_told_to_stay_on_the_cpu():
    with pytest.raises(NotImplementedError, match="Keep it on the CPU"):
        torch.quantize_per_tensor(torch.eye(2).to("ocl"), 0.1, 0, torch.qint8)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch._grid_sampler_2d_cpu_fallback(x.view(1, 1, 4, 4), x.view(1, 2, 4, 2), 0, 0, False),
        lambda x: torch._saturate_weight_to_fp16(x.view(4, 4) * 1e5),
        lambda x: torch.choose_qparams_optimized(x, 16, 20, 0.16, 4),
        lambda x: torch._rowwise_prune(x.view(4, 4), x[:4] > 0, torch.int32),
    ],
)
@pytest.mark.filterwarnings("ignore:FOUND weight out of range")
def test_a_composite_that_reads_host_memory_gets_host_tensors(function):
    x = torch.linspace(-1, 1, 16)
    with fallback.report() as report:
        actual = function(x.to("ocl"))
    torch.testing.assert_close(actual, function(x), check_device=False)
    assert ("explicit", "PyTorch's code for it reads host memory") in {(row.kind, row.reason) for row in report.rows}
