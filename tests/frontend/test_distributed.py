import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support import run_python

SCRIPT = Path(__file__).with_name("two_ranks.py")
VARIABLES = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

# Gloo's worker drops a finished collective's tensors under the lock of its queue, and needs the GIL to do so.
_WORKER_WAITS_FOR_THE_GIL = """
import ctypes, sys, torch, torch.distributed as dist
from torch_ocl.frontend import distributed

def after_an_abandoned_one(stock, staged, arguments, collective=distributed._collective):
    stock([torch.ones(2)], *arguments[1:])
    ctypes.PyDLL(None).usleep(10_000)  # keeps the GIL
    stock(staged, *arguments[1:])
    return collective(stock, staged, arguments)

distributed._collective = after_an_abandoned_one
sys.setswitchinterval(1)
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
x = torch.tensor([3.0]).to("ocl")
for _ in range(50):
    dist.all_reduce(x)
print(x.item())
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def assert_both_passed(printed):
    for check in ("collectives", "messages", "gradients", "asynchrony", "overlap", "failures"):
        assert f"rank 0 passed {check}" in printed and f"rank 1 passed {check}" in printed, printed


def test_two_ranks_over_gloo():
    group = VARIABLES | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    ranks = [subprocess.Popen([sys.executable, SCRIPT, "gloo"], env=group | {"RANK": rank}, **output) for rank in "01"]
    try:
        assert_both_passed("".join(rank.communicate(timeout=600)[0] for rank in ranks))
        assert [rank.returncode for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def test_a_group_with_no_backend_named_takes_the_cpus_tensors_too(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
    try:
        for device in ("cpu", "ocl"):
            gathered = torch.zeros(2).to(device)
            dist.all_gather([gathered], torch.ones(2).to(device))
            assert gathered.tolist() == [1, 1]
    finally:
        dist.destroy_process_group()


def test_a_collective_does_not_deadlock_with_gloos_worker():
    ran = run_python(_WORKER_WAITS_FOR_THE_GIL, env=VARIABLES, timeout=120)
    assert ran.stdout == "3.0\n", ran.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [[SCRIPT], ["-m", "torch_ocl", "run", "--as-cuda", SCRIPT, "nccl"]],
    ids=["default backend", "nccl as cuda"],
)
def test_two_ranks_under_torchrun(command):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    ran = subprocess.run([*torchrun, *loopback, *command], env=VARIABLES, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stderr
    assert_both_passed(ran.stdout)
