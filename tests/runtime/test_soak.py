"""Memory levels off, however long a process runs."""

import gc
import random
import resource
from pathlib import Path

import pytest
import torch
from support import on_device_only
from torch import nn

from torch_ocl.runtime.native import core

MIB = 1 << 20

pytestmark = pytest.mark.slow


def resident_bytes():
    torch.ocl.synchronize()
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_2000_training_steps_with_changing_shapes():
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))
    ).to("ocl")
    optimizer, chooser = torch.optim.Adam(model.parameters()), random.Random(0)

    def train(steps):
        with on_device_only():
            for _ in range(steps):
                batch, side = chooser.randint(2, 9), chooser.randint(8, 24)
                optimizer.param_groups[0]["lr"] = chooser.uniform(1e-4, 1e-3)
                optimizer.zero_grad()
                images, labels = torch.randn(batch, 3, side, side).to("ocl"), torch.randint(4, (batch,)).to("ocl")
                nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()
        del images, labels
        return resident_bytes(), torch.ocl.memory_reserved(), torch.ocl.memory_stats()["allocation.all.current"]

    (host, reserved, tensors), (later_host, later_reserved, later_tensors) = train(1000), train(1000)
    assert later_host - host < 8 * MIB
    assert later_reserved <= 1.05 * reserved and later_tensors == tensors


def test_100000_distinct_signatures():
    base = torch.ones(100_001, device="ocl")

    def visit(sizes):
        for size in sizes:
            base[:size].clone()
        return resident_bytes(), torch.ocl.memory_reserved(), core.route_count()

    (host, reserved, _), (later_host, later_reserved, routes) = visit(range(1, 100_001, 2)), visit(range(2, 100_001, 2))
    assert later_host - host < 8 * MIB
    assert later_reserved == reserved and routes <= 16384
