import copy

import pytest
import torch
from apps import sharded_ranks
from torch import multiprocessing, nn
from torch.utils.data import DataLoader


def test_fsdp2_on_two_ranks_matches_one_process(tmp_path, monkeypatch):
    """The inputs go as `spawn`'s arguments, and the results come through a queue whose senders have ended."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    alone = nn.Sequential(nn.Linear(4, 7), nn.ReLU(), nn.Linear(7, 3))  # odd sizes are padded
    model, batches = copy.deepcopy(alone).to("ocl"), torch.randn(3, 6, 4)
    start = copy.deepcopy(alone.state_dict())
    results = multiprocessing.get_context("spawn").Queue()
    multiprocessing.spawn(sharded_ranks.run_rank, (tmp_path, model, batches.to("ocl"), results), nprocs=2)
    sharded_ranks.train(alone, batches)
    for _ in range(2):
        rank, shard, whole = results.get(timeout=60)
        assert shard.is_ocl and all(value.is_ocl for value in whole.values())
        torch.testing.assert_close(shard.cpu(), alone[0].weight.chunk(2)[rank])
        torch.testing.assert_close(whole, alone.state_dict(), check_device=False)
    torch.testing.assert_close(model.state_dict(), start, check_device=False, rtol=0, atol=0)


def test_spawned_loader_workers_take_and_give_ocl_tensors():
    rows = torch.arange(12.0).view(4, 3)
    batches = list(DataLoader(rows.to("ocl"), batch_size=2, num_workers=1, multiprocessing_context="spawn"))
    assert all(batch.is_ocl for batch in batches)
    assert [batch.tolist() for batch in batches] == rows.view(2, 2, 3).tolist()


def test_forked_loader_workers_say_what_to_do():
    loader = DataLoader(torch.zeros(4, 3).to("ocl"), batch_size=2, num_workers=1, multiprocessing_context="fork")
    with pytest.raises(RuntimeError, match="Use the 'spawn' start method"):
        list(loader)
