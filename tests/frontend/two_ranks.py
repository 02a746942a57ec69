"""What each of two ranks runs, for test_distributed.py."""

import copy
import sys
from datetime import timedelta

import pytest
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


def signal(name):
    dist.group.WORLD.get_group_store().set(name, "1")


def wait_for(name):
    """A rank that blocks where it should not never gives the signal."""
    dist.group.WORLD.get_group_store().wait([name], timedelta(seconds=300))


def asynchrony(rank):
    summed, joined, strided = on_device(rank + 1), on_device(-1, -1), on_device(rank, 7, rank, 7)
    if rank == 1:
        wait_for("returned")
    with torch.ocl.stream(torch.ocl.Stream()):
        torch.ocl.current_stream().wait_stream(torch.ocl.default_stream())
        works = [
            dist.all_reduce(summed, async_op=True),
            dist.all_gather_into_tensor(joined, on_device(rank), async_op=True),
            dist.broadcast(strided[::2], src=1, async_op=True),
        ]
    on_host = torch.tensor([rank + 10.0])  # it keeps its place among the others
    works.append(dist.all_reduce(on_host, async_op=True))
    chained = works[0].get_future().then(lambda done: done.value()[0].tolist())
    if rank == 0:
        assert not any(work.is_completed() for work in works) and not chained.done()
        signal("returned")
    assert chained.wait() == [3]
    works[1].wait()
    works[3].wait()
    dist.barrier()  # as on the CPU, this also ends a collective that nobody waits for
    assert (joined.tolist(), strided.tolist(), on_host.item()) == ([0, 1], [1, 7, 1, 7], 21)


def overlap(rank):
    """Rank 0 gets to its first layer's gradient while its last layer's is still waiting for rank 1."""
    torch.manual_seed(0)
    whole, inputs = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)), torch.randn(6, 4)
    model = DistributedDataParallel(copy.deepcopy(whole).to("ocl"), bucket_cap_mb=1e-6)
    whole(inputs).square().mean().backward()
    for is_watched in (False, True):  # the first step has one bucket
        model.zero_grad()
        loss = model(inputs.chunk(2)[rank].to("ocl")).square().mean()
        if is_watched and rank == 0:
            model.module[0].weight.register_hook(lambda _: signal("first layer"))
        elif is_watched:
            wait_for("first layer")
        loss.backward()
    for ours, expected in zip(model.parameters(), whole.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), expected.grad)


def failures(rank):
    group, kept = dist.new_group(), on_device(5)
    if rank == 1:
        wait_for("timed out")
        return
    options = dist.AllreduceOptions()
    options.timeout = timedelta(milliseconds=50)
    work = group.allreduce([kept], options)
    for wait in (work.wait, work.get_future().wait):
        with pytest.raises(RuntimeError, match="Timed out"):
            wait()
    assert work.is_completed() and kept.item() == 5
    signal("timed out")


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
    for check in (collectives, messages, gradients, asynchrony, overlap, failures):
        check(dist.get_rank())
        print(f"rank {dist.get_rank()} passed {check.__name__}", flush=True)
    dist.destroy_process_group()
