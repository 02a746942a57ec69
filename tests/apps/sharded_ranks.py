"""Trains with FSDP2 in two spawned processes, for test_several_processes.py. The parent gives them ocl tensors."""

from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import torch_ocl  # noqa: F401


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        optimizer.step()


def run_rank(rank, folder, model, batches, results):
    from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group(init_method=Path(folder, "store").as_uri(), rank=rank, world_size=2)
    torch.ocl.set_device(0)
    for part in (model[0], model[2], model):
        fully_shard(part)
    train(model, [batch.chunk(2)[rank] for batch in batches])
    whole = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    results.put((rank, model[0].weight.to_local().detach(), whole))
    dist.destroy_process_group()
