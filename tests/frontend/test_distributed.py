import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("backend", [["gloo"], pytest.param([], marks=pytest.mark.slow)], ids=["gloo", "default"])
def test_two_ranks_under_torchrun(backend):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    ran = subprocess.run(
        [*torchrun, *loopback, str(Path(__file__).with_name("two_ranks.py")), *backend],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert ran.returncode == 0, ran.stderr
    for check in ("collectives", "messages", "gradients"):
        assert f"rank 0 passed {check}" in ran.stdout and f"rank 1 passed {check}" in ran.stdout
