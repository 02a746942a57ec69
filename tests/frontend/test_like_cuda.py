"""What PyTorch programs do with any accelerator."""

import copy
import io
import pickle
import random

import pytest
import torch
from support import on_device_only, run_python
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


def reloaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


@pytest.mark.parametrize("duplicate", [reloaded, copy.deepcopy])
def test_copies_keep_views_and_share_nothing(duplicate):
    base = torch.arange(12.0).view(3, 4).to("ocl")
    whole, column = duplicate([base, base[:, 1]])
    assert whole.is_ocl and (column.stride(), column.storage_offset()) == ((4,), 1)
    column.fill_(-1)
    assert whole[1].tolist() == [4, -1, 6, 7] and base[1].tolist() == [4, 5, 6, 7]


def test_any_dtype_and_layout_survives_saving():
    chooser = random.Random(0)
    dtypes = [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float64, torch.complex64]
    for dtype in dtypes * 3:
        shape = [chooser.randrange(4) for _ in range(chooser.randrange(4))]
        host = (torch.rand(shape) * 9).to(dtype).permute(chooser.sample(range(len(shape)), len(shape)))
        on_device = host.to("ocl")
        for restored in (
            reloaded(on_device),
            reloaded(host, map_location="ocl"),
            pickle.loads(pickle.dumps(on_device)),
        ):
            assert restored.is_ocl and restored.dtype == dtype and torch.equal(restored.cpu(), host)


def test_moving_a_model_keeps_parameters_and_ties():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    weight = model[1].weight = model[0].weight
    weight.grad = torch.ones(5, 3)
    for move, device in ((model.ocl, "ocl"), (model.half, "ocl"), (model.cpu, "cpu"), (lambda: model.to("ocl"), "ocl")):
        move()
        assert model[0].weight is model[1].weight is weight
        assert weight.device.type == weight.grad.device.type == device
    twin = copy.deepcopy(model)
    assert twin[0].weight is twin[1].weight is not weight and twin[0].weight.is_ocl


def test_inference_mode():
    weight = torch.ones(3, device="ocl", requires_grad=True)
    with torch.inference_mode(), on_device_only():
        result = (weight * torch.arange(3.0).to("ocl")).mul_(2)[1:]
    assert result.is_inference() and not result.requires_grad and result.tolist() == [2, 4]
    with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
        result.mul_(2)


def test_pinned_memory():
    pinned = torch.arange(6.0).pin_memory()
    assert pinned.is_cpu and pinned.is_pinned() and pinned[3:].is_pinned() and not torch.ones(1).is_pinned()
    back = pinned.to("ocl", non_blocking=True).to("cpu", non_blocking=True)
    torch.ocl.synchronize()
    torch.accelerator.empty_host_cache() if hasattr(torch.accelerator, "empty_host_cache") else torch.ocl.empty_cache()
    assert torch.equal(back, pinned)
    # Beside a CUDA device, torch 2.11 has CUDA pin this result instead of us.
    assert back.is_pinned() or torch.cuda.is_available()
    with pytest.raises(RuntimeError, match="only dense CPU tensors can be pinned"):
        pinned.to("ocl").pin_memory()


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_data_loader_with_workers_after_the_device_has_started(start):
    data = torch.arange(24.0).view(12, 2)
    total = torch.zeros(4, 2, device="ocl")
    loader = DataLoader(
        TensorDataset(data), 4, num_workers=2, pin_memory=True, multiprocessing_context=start, timeout=120
    )
    for _ in range(2):
        for (batch,) in loader:
            assert batch.is_pinned()
            total += batch.to("ocl", non_blocking=True)
    assert torch.equal(total.cpu(), 2 * data.view(3, 4, 2).sum(0))


class Training:
    """Repeated indices and dropout, which are what could differ between runs."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.model = nn.Sequential(nn.Embedding(7, 16), nn.Dropout(0.3), nn.Linear(16, 7)).to("ocl")
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9)

    def run(self, steps):
        with on_device_only():
            for _ in range(steps):
                tokens = torch.randint(7, (2000,), device="ocl")
                self.optimizer.zero_grad()
                F.cross_entropy(self.model(tokens), tokens).backward()
                self.optimizer.step()
        return [parameter.tolist() for parameter in self.model.parameters()]


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_one_seed_gives_the_same_bits(deterministic):
    assert Training(0).run(3) == Training(0).run(3) != Training(1).run(3)


def test_a_checkpoint_opens_in_plain_pytorch_and_resumes_exactly(deterministic, tmp_path):
    first = Training(0)
    first.run(2)
    state = {"model": first.model.state_dict(), "optimizer": first.optimizer.state_dict()}
    torch.save(state | {"random": torch.ocl.get_rng_state()}, tmp_path / "ocl.pt")
    resave = "import sys, torch; torch.save(torch.load(sys.argv[1], map_location='cpu'), sys.argv[2])"
    run_python(resave, tmp_path / "ocl.pt", tmp_path / "cpu.pt", check=True)
    expected = first.run(2)

    loaded, resumed = torch.load(tmp_path / "cpu.pt"), Training(1)
    resumed.model.load_state_dict(loaded["model"])
    resumed.optimizer.load_state_dict(loaded["optimizer"])
    torch.ocl.set_rng_state(loaded["random"])
    assert resumed.run(2) == expected
