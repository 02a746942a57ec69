"""`torch.compile(mode="reduce-overhead")`, from end to end."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_ocl
from torch_ocl.runtime.native import core

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:.*reduce-overhead")]


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """Gains an item for each call that was replayed."""
    replayed = []

    class Counting(core.CallTapes):
        def replay(self, arguments):
            results = super().replay(arguments)
            replayed.extend([self] * (results is not None))
            return results

    monkeypatch.setattr(core, "CallTapes", Counting)
    torch.compiler.reset()
    yield replayed
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, mode="reduce-overhead", **options)


def test_decoding_keeps_its_results_and_writes_its_cache(replays):
    def step(x, cache, position):
        cache.index_copy_(0, position, x.sin())
        position += 1
        return cache.sum(0) * 2

    xs, fast = torch.randn(6, 1, 8), compiled(step)
    theirs = torch.zeros(6, 8), torch.zeros(1, dtype=torch.long)
    ours = [tensor.to("ocl") for tensor in theirs]
    with torch.inference_mode():
        results = [fast(x, *ours) for x in xs.to("ocl")]
    assert_close([tensor.cpu() for tensor in results + ours], [*(step(x, *theirs) for x in xs), *theirs])
    assert len(replays) == 4
    with pytest.raises(IndexError), torch.inference_mode():
        fast(xs.to("ocl")[0], *ours).cpu()
    assert len(replays) == 5


@pytest.mark.parametrize("autocast", [False, True])
def test_training_equals_the_unreplayed_models(replays, autocast):
    def train(model, compile_model):
        torch.manual_seed(1)
        forward, optimizer, losses = compile_model(model), torch.optim.SGD(model.parameters(), 0.1), []
        for x in torch.randn(5, 6, 4).to("ocl"):
            optimizer.zero_grad()
            with torch.autocast("ocl", torch.bfloat16, enabled=autocast):
                halves = forward(x), forward(x + 1)  # both calls' saved tensors are alive at once
            losses.append(torch.cat(halves).float().square().mean())
            losses[-1].backward()
            optimizer.step()
        return [tensor.detach().cpu() for tensor in (*losses, *model.state_dict().values())]

    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(), nn.Linear(8, 3)).to("ocl")
    expected = train(copy.deepcopy(model), torch.compile)
    assert not replays
    assert_close(train(model, compiled), expected, rtol=0, atol=0)
    assert len(set(replays)) == 2 and len(replays) >= 12


def test_dynamic_sizes_and_floats(replays):
    def function(x, scale):
        return (x * scale).softmax(0), x.shape[0] * 2

    fast = compiled(function, dynamic=True)
    for size, scale in ((5, 0.5), (9, 0.5), (5, 2.5)) * 4:
        x = torch.randn(size)
        y, doubled = fast(x.to("ocl"), scale)
        assert_close((y.cpu(), doubled), function(x, scale))
    assert len(replays) >= 3


def test_within_a_capture_and_under_the_tools(replays):
    fast, x, graph = compiled(lambda x: x * 2 + 1), torch.arange(4.0).to("ocl"), torch.ocl.Graph()
    assert [fast(x).tolist() for _ in range(3)] == [[1, 3, 5, 7]] * 3 and replays
    with torch.ocl.graph(graph):
        y = fast(x)
    with torch_ocl.verify(), torch_ocl.profile() as profile:
        fast(x), fast(x), fast(x)
    assert sum(row.launches for row in profile.by_op()) == 3
    x.add_(1)
    graph.replay()
    assert y.tolist() == [3, 5, 7, 9]
