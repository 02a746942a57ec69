import sys
import tempfile

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_ocl
from torch_ocl import dispatch, fallback
from torch_ocl.dispatch import Key
from torch_ocl.dispatch.values import map_tensors
from torch_ocl.kernels.copy import copy
from torch_ocl.plan import planner, routine, table
from torch_ocl.runtime import settings

pytestmark = pytest.mark.filterwarnings("ignore::torch_ocl.FallbackWarning")


@pytest.fixture(autouse=True)
def saves_into(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def pretend(override):
    """Gives an op a device implementation that is a function of CPU tensors, wrong in whatever way a test needs."""

    def install(name, function):
        def on_host(*args, **kwargs):
            result = function(
                *(argument.cpu() if isinstance(argument, torch.Tensor) else argument for argument in args), **kwargs
            )
            return tuple(tensor.to("ocl") for tensor in result) if isinstance(result, tuple) else result.to("ocl")

        override(name.partition(".")[0])
        routine(name)(on_host)

    return install


def is_caught(function, *args):
    try:
        with torch_ocl.verify():
            function(*(argument.to("ocl") for argument in args))
    except torch_ocl.MismatchError:
        return True
    return False


def test_a_wrong_planner_is_named_and_its_saved_inputs_reproduce_it(override):
    override("neg")
    planner("neg")(lambda p, self: copy(p, p.empty_like(self), self))
    x = torch.tensor([[0.0, 1], [2, 5]]).to("ocl").t()
    with torch_ocl.verify(), pytest.raises(torch_ocl.MismatchError) as caught:
        line = sys._getframe().f_lineno + 1
        x.neg()
    error = caught.value
    assert (error.op, error.location) == ("aten::neg", f"{__file__}:{line}")
    for part in ("aten::neg(float32[2, 2])", error.location, "3 of 4", "error is 10 at [1, 1]", str(error.path)):
        assert part in str(error)
    [saved] = torch.load(error.path)["arguments"]
    assert (saved.tolist(), saved.stride()) == (x.tolist(), x.stride())
    with pytest.raises(torch_ocl.MismatchError, match="3 of 4"):
        torch_ocl.replay_mismatch(error.path)
    with fallback.force("neg"):
        torch_ocl.replay_mismatch(error.path)


def test_an_in_place_op_saves_its_inputs_as_they_were(pretend):
    pretend("mul.Tensor", lambda a, b: a * b + 1)
    with torch_ocl.verify(), pytest.raises(torch_ocl.MismatchError) as caught:
        torch.ones(2).to("ocl").mul_(torch.tensor(3.0))
    assert [tensor.tolist() for tensor in torch.load(caught.value.path)["arguments"]] == [[1, 1], 3]
    with pytest.raises(torch_ocl.MismatchError, match="4.0 on the device, 3.0 on the CPU"):
        torch_ocl.replay_mismatch(caught.value.path)


def test_a_saved_call_may_have_a_dtype_layout_device_and_memory_format(pretend):
    pretend("ones_like", lambda self, **_: torch.zeros_like(self))
    options = {"dtype": torch.float32, "layout": torch.strided, "device": "ocl", "memory_format": torch.preserve_format}
    with torch_ocl.verify(), pytest.raises(torch_ocl.MismatchError) as caught:
        torch.ones_like(torch.ones(2).to("ocl"), **options)
    with pytest.raises(torch_ocl.MismatchError, match="2 of 2"):
        torch_ocl.replay_mismatch(caught.value.path)


def test_another_file_is_not_replayed(tmp_path):
    torch.save([1], tmp_path / "other.pt")
    with pytest.raises(ValueError, match="is not a mismatch"):
        torch_ocl.replay_mismatch(tmp_path / "other.pt")


def test_a_mismatch_is_raised_though_its_inputs_cannot_be_saved(pretend, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    pretend("neg", torch.abs)
    with torch_ocl.verify(), pytest.raises(torch_ocl.MismatchError, match="could not be saved"):
        torch.ones(1).to("ocl").neg()


def test_a_backward_op_is_checked(pretend):
    pretend("tanh_backward", lambda gradient, output: gradient)
    pretend("tanh", torch.tanh)
    x = torch.ones(2).to("ocl").requires_grad_()
    with torch_ocl.verify(), pytest.raises(torch_ocl.MismatchError, match=r"tanh_backward.*\(TanhBackward0\)"):
        x.tanh().backward(x.detach())


@pytest.mark.parametrize(
    ("dtype", "allowed", "wrong"),
    [(torch.float64, 1e-13, 1e-8), (torch.float32, 3e-6, 1e-3), (torch.half, 1e-3, 3e-2), (torch.bfloat16, 8e-3, 0.2)],
)
def test_the_tolerance_follows_the_dtype(pretend, dtype, allowed, wrong):
    for error in (allowed, wrong):
        pretend("neg", lambda x, error=error: x * -(1 + error))
        assert is_caught(torch.neg, torch.randn(500, dtype=dtype)) == (error == wrong)


@pytest.mark.parametrize("precision", ["highest", "high", "default"])
def test_the_tolerance_of_a_product_follows_the_precision(pretend, precision):
    pretend("mm", lambda a, b: a.bfloat16().float() @ b.bfloat16().float())
    with settings.scoped(precision=precision):
        assert is_caught(torch.mm, torch.randn(64, 64), torch.randn(64, 64)) == (precision != "default")


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 0.0])
def test_one_wrong_element_is_caught_among_huge_and_infinite_ones(pretend, value):
    x = torch.rand(10_000) + 1
    x[:4] = torch.tensor([float("nan"), float("inf"), -float("inf"), torch.finfo().min])
    pretend("neg", torch.neg)
    assert not is_caught(torch.neg, x)
    pretend("neg", lambda x: x.neg().index_fill(0, torch.tensor(77), value))
    assert is_caught(torch.neg, x)


@pytest.mark.parametrize("wrong", [torch.abs, lambda x: x.neg()[:1], lambda x: x.neg().int()])
def test_integers_shapes_and_dtypes_must_be_equal(pretend, wrong):
    pretend("neg", wrong)
    assert is_caught(torch.neg, torch.tensor([-(2**60), 1]))


def test_accepting_what_the_cpu_refuses_is_a_mismatch(pretend):
    pretend("neg", torch.logical_not)
    assert is_caught(torch.neg, torch.tensor([True]))


def test_a_sum_that_cancels_is_no_mismatch_but_a_lost_term_is(pretend):
    x = torch.randn(4096)
    x -= x.mean()
    pretend("sum", lambda x, dtype: torch.tensor(x.numpy().cumsum()[-1]))
    assert not is_caught(torch.sum, x)
    pretend("sum", lambda x, dtype: x[1:].sum())
    assert is_caught(torch.sum, x)


def test_ties_may_break_either_way_but_indices_must_point_at_the_values(pretend):
    x = torch.tensor([1.0, 5, 5, 0])
    for index, is_wrong in [(1, False), (2, False), (3, True), (9, True)]:
        pretend("topk", lambda *_, index=index: (torch.tensor([5.0]), torch.tensor([index])))
        assert is_caught(lambda x: x.topk(1), x) == is_wrong


def test_a_mutation_that_the_schema_leaves_out_is_checked(pretend):
    pretend("native_batch_norm", torch.native_batch_norm)  # on copies, so the running statistics stay as they were
    assert is_caught(lambda *args: F.batch_norm(*args, training=True), torch.randn(4, 2), torch.ones(2), torch.ones(2))


def test_random_and_uninitialised_results_are_no_mismatch_and_draws_stay_the_same():
    def draw():
        torch.manual_seed(1)
        torch.empty(64, device="ocl").clone()
        return F.dropout(torch.rand(64, device="ocl")).tolist()

    with torch_ocl.verify():
        verified = draw()
    assert verified == draw()


def test_attention_is_checked_though_the_cpu_has_no_kernel_for_it(override):
    name = "aten::_scaled_dot_product_fused_attention_overrideable"
    formula = table.COMPOUNDS[name].function
    for error in (0.0, 0.1):

        def attend(query, *rest, scale, error=error):
            host = [argument.cpu() if isinstance(argument, torch.Tensor) else argument for argument in (query, *rest)]
            return map_tensors(lambda tensor: tensor.to("ocl"), formula(*host, scale=0.5 + error))

        table.KERNELS[name] = table.Routine(attend)
        override()
        assert is_caught(lambda x: F.scaled_dot_product_attention(x, x, x), torch.randn(1, 1, 8, 4)) == bool(error)


def test_verifying_is_no_fallback():
    x = torch.ones(2).to("ocl")
    with fallback.forbid(), dispatch.include(Key.VERIFY | Key.PROFILE):
        assert (x + x).tolist() == [2, 2]


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        first, second, third = normed(inputs, width, 1), normed(width, width, 3, stride), normed(width, 4 * width, 1)
        self.body = nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True), third)
        self.skip = normed(inputs, 4 * width, 1, stride) if inputs != 4 * width else nn.Identity()

    def forward(self, x):
        return (self.body(x) + self.skip(x)).relu_()


def normed(inputs, outputs, size, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


def resnet_50():
    layers, channels = [normed(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(count):
            layers.append(Bottleneck(channels, width, 2 if block == 0 and width > 64 else 1))
            channels = 4 * width
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)).to("ocl")
    images, labels = torch.randn(2, 3, 64, 64).to("ocl"), torch.tensor([1, 7]).to("ocl")
    return F.cross_entropy(model(images), labels), torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)


def gpt_2():
    transformers = pytest.importorskip("transformers")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2, vocab_size=4099)).to("ocl")
    tokens = torch.randint(4099, (2, 32)).to("ocl")
    return model(tokens, labels=tokens).loss, torch.optim.AdamW(model.parameters())


@pytest.mark.slow
@pytest.mark.parametrize("forward", [resnet_50, gpt_2])
def test_a_training_step_raises_no_false_alarm(forward):
    with torch_ocl.verify():
        loss, optimizer = forward()
        loss.backward()
        optimizer.step()
    assert loss.isfinite()


def test_strides_that_the_cpu_misreads_raise_no_false_alarm():
    def backward(grad, x, ones):
        grad = grad.as_strided(x.shape, (8, 1, 32, 8))
        torch.ops.aten.native_batch_norm_backward(grad, x, ones, ones, ones, None, None, False, 1e-5, [True] * 3)

    assert not is_caught(backward, torch.randn(128), torch.randn(1, 8, 4, 4), torch.ones(8))
