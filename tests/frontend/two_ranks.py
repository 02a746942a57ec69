"""What each of two ranks runs, for test_distributed.py."""

import copy
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

import torch_ocl  # noqa: F401


def on_device(*values):
    return torch.tensor(values, dtype=torch.float32).to("ocl")


def collectives(rank):
    summed = on_device(rank + 1, 10)
    work = dist.all_reduce(summed, async_op=True)
    work.wait()
    assert summed.tolist() == [3, 20] and work.is_completed()
    assert work.get_future().value()[0].data_ptr() == summed.data_ptr()

    largest = on_device(rank, -rank)
    dist.all_reduce(largest, dist.ReduceOp.MAX)
    assert largest.tolist() == [1, 0]

    shared = on_device(rank)
    dist.broadcast(shared, src=1)
    assert shared.tolist() == [1]

    reduced = on_device(rank + 1)
    dist.reduce(reduced, dst=0)
    assert rank == 1 or reduced.tolist() == [3]

    parts = [on_device(-1), on_device(-1)]
    dist.all_gather(parts, on_device(rank))
    assert [part.item() for part in parts] == [0, 1]

    joined = on_device(-1, -1)
    dist.all_gather_into_tensor(joined, on_device(rank + 5))
    assert joined.tolist() == [5, 6]

    share = on_device(-1)
    dist.reduce_scatter_tensor(share, on_device(1, 2))
    assert share.item() == 2 * (rank + 1)

    dist.gather(on_device(rank + 7), parts if rank == 0 else None, dst=0)
    assert rank == 1 or [part.item() for part in parts] == [7, 8]

    dist.scatter(share, [on_device(3), on_device(4)] if rank == 0 else None, src=0)
    assert share.item() == 3 + rank

    dist.all_to_all_single(joined, on_device(10 * rank, 10 * rank + 1))
    assert joined.tolist() == [rank, 10 + rank]

    objects = [None, None]
    dist.all_gather_object(objects, {"rank": rank})
    assert objects == [{"rank": 0}, {"rank": 1}]
    dist.barrier()


def messages(rank):
    received = on_device(-1)
    for work in [dist.isend(on_device(rank), 1 - rank), dist.irecv(received, 1 - rank)]:
        work.wait()
    assert received.item() == 1 - rank
    if rank == 0:
        dist.send(on_device(42), 1)
    else:
        assert dist.recv(received) == 0 and received.item() == 42


def gradients(rank):
    torch.manual_seed(0)
    whole = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    inputs = torch.randn(6, 4)
    models = [copy.deepcopy(whole).to("ocl") for _ in range(2)]
    whole(inputs).square().mean().backward()
    if rank == 1:
        nn.init.zeros_(models[0][0].weight)  # rank 0's weights must replace these
    plain = DistributedDataParallel(models[0], device_ids=[0])
    hooked = DistributedDataParallel(models[1], gradient_as_bucket_view=True, find_unused_parameters=True)
    hooked.register_comm_hook(None, allreduce_hook)
    for model in (plain, hooked):
        for _ in range(2):  # the second step rebuilds the buckets
            model.zero_grad()
            model(inputs.chunk(2)[rank].to("ocl")).square().mean().backward()
            for ours, expected in zip(model.parameters(), whole.parameters(), strict=True):
                assert ours.grad.is_ocl
                torch.testing.assert_close(ours.grad.cpu(), expected.grad)


if __name__ == "__main__":
    dist.init_process_group(*sys.argv[1:])
    for check in (collectives, messages, gradients):
        check(dist.get_rank())
        print(f"rank {dist.get_rank()} passed {check.__name__}", flush=True)
    dist.destroy_process_group()
