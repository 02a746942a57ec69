"""Each decomposition, on our kernels and with KERNEL excluded, where its parts run on the CPU."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_cpu, moved, on_device_only, tensors
from torch.utils._pytree import tree_map_only

from torch_ocl import dispatch, fallback, ops
from torch_ocl.dispatch.call import describe_entry
from torch_ocl.plan.table import COMPOUNDS

pytestmark = pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")
aten = torch.ops.aten


def ints(*sizes, dtype=torch.int8):
    return torch.randint(-9, 9, sizes, dtype=dtype)


def kaiser_windows(beside, *options):
    return torch.cat([torch.kaiser_window(length, *options, device=beside.device) for length in (0, 1, 8, 9)])


def floats(*sizes):
    return torch.randn(sizes)


def pooled(op, x):
    return op.out(x, [2] * (x.ndim - 2), out=x.new_empty(0))


CASES = {
    "linalg_cross": lambda: (torch.linalg.cross, floats(1, 3).requires_grad_(), floats(3, 4).T.requires_grad_()),
    "_convolution": lambda: (
        *(aten._convolution, floats(1, 2, 5, 5), floats(3, 2, 3, 3), None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1),
        *[False] * 4,
    ),
    "narrow_copy": lambda: (torch.narrow_copy, floats(5, 4).T, 1, -3, 2),
    "adaptive_avg_pool2d": lambda: (pooled, aten.adaptive_avg_pool2d, floats(1, 2, 5, 3)),
    "adaptive_avg_pool3d": lambda: (pooled, aten.adaptive_avg_pool3d, floats(1, 2, 5, 3, 4)),
    "glu_jvp": lambda: (aten.glu_jvp, floats(3, 2), floats(3, 4), floats(3, 4), 1),
    "fake_quantize_per_tensor_affine_cachemask": lambda: (
        *(torch.fake_quantize_per_tensor_affine, floats(40).requires_grad_(), 0.1, 2, -8, 7),
    ),
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams": lambda: (
        *(torch.fake_quantize_per_tensor_affine, floats(40).requires_grad_(), torch.tensor([0.1])),
        *(torch.tensor([2], dtype=torch.int32), -8, 7),
    ),
    "fake_quantize_per_channel_affine_cachemask": lambda: (
        *(torch.fake_quantize_per_channel_affine, floats(4, 3, 5).requires_grad_(), torch.tensor([0.1, 0.05, 0.3])),
        *(ints(3, dtype=torch.int32), 1, -9, 9),
    ),
    "kaiser_window": lambda: (kaiser_windows, floats(1)),
    "kaiser_window.periodic": lambda: (kaiser_windows, floats(1), False),
    "kaiser_window.beta": lambda: (kaiser_windows, floats(1), True, 3.0),
}
# The CPU has no kernel for the rest.
WIDENING = {"mm": [(3, 4), (4, 5)], "bmm": [(2, 3, 4), (2, 4, 5)]}
WIDENING |= {"addmm": [(5,), *WIDENING["mm"]], "baddbmm": [(5,), *WIDENING["bmm"]]}
SYNC_STEPS = ["stats", "gather_stats_with_counts", "elemt", "backward_reduce", "backward_elemt"]


@pytest.fixture(params=["KERNEL excluded", pytest.param("on kernels", marks=pytest.mark.slow)])
def route(request):
    return on_device_only() if request.param == "on kernels" else dispatch.exclude(dispatch.Key.KERNEL)


def test_every_decomposition_has_a_case():
    ops.load()
    listed = {name for name, entry in COMPOUNDS.items() if ".decompositions." in describe_entry("", entry.function)}
    tested = [*CASES, *(f"{name}.dtype" for name in WIDENING), *(f"batch_norm_{step}" for step in SYNC_STEPS)]
    assert listed == {f"aten::{name}" for name in tested}


@pytest.mark.parametrize("name", CASES)
def test_with_kernel_excluded(name):
    function, *args = CASES[name]()
    with dispatch.exclude(dispatch.Key.KERNEL), fallback.report() as report:
        actual = function(*tree_map_only(torch.Tensor, lambda tensor: moved(tensor, "ocl"), args))
    torch.testing.assert_close(actual.cpu(), function(*args))
    assert f"aten::{name}" not in {row.op.partition(".")[0] for row in report.rows}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_on_kernels(name):
    assert_matches_cpu(*CASES[name]())


@pytest.mark.parametrize("name", WIDENING)
def test_a_product_of_bfloat16_can_give_float32(route, name):
    product, args = getattr(torch, name), [floats(*sizes).bfloat16() for sizes in WIDENING[name]]
    with route:
        actual = product(*(argument.to("ocl") for argument in args), out_dtype=torch.float32)
        with pytest.raises(RuntimeError, match="out_dtype must be"):
            product(*(argument.to("ocl") for argument in args), out_dtype=torch.float16)
    torch.testing.assert_close(actual.cpu(), product(*(argument.float() for argument in args)))


def test_sync_batch_norm_of_two_parts_is_batch_norm_of_the_whole(route):
    inputs = [tensor.requires_grad_() for tensor in (floats(5, 3, 4) + 2, floats(3), floats(3))]
    grad, running = floats(5, 3, 4), [floats(3), floats(3).abs()]
    x, weight, bias, *our_running = (tensor.detach().to("ocl") for tensor in (*inputs, *running))
    y = F.batch_norm(inputs[0], *running, *inputs[1:], training=True, momentum=0.3, eps=0.01)
    expected = y, running, torch.autograd.grad(y, inputs, grad)

    parts, grads, counts = x.split([2, 3]), grad.to("ocl").split([2, 3]), torch.tensor([8.0, 12]).to("ocl")
    with route:
        gathered = map(torch.stack, zip(*(torch.batch_norm_stats(part, 0.01) for part in parts), strict=True))
        moments = torch.batch_norm_gather_stats_with_counts(x, *gathered, *our_running, 0.3, 0.01, counts)
        pairs = list(zip(grads, parts, strict=True))
        sums = [torch.batch_norm_backward_reduce(*pair, *moments, weight, True, True, True) for pair in pairs]
        sums = [first + second for first, second in zip(*sums, strict=True)]
        grad_x = [torch.batch_norm_backward_elemt(*pair, *moments, weight, *sums[:2], counts.int()) for pair in pairs]
        actual = torch.batch_norm_elemt(x, weight, bias, *moments, 0.01), our_running, torch.cat(grad_x), sums[2:]
    torch.testing.assert_close(tensors(actual), tensors(expected), check_device=False)
