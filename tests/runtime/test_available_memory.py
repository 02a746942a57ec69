"""`mem_get_info` on made-up cards: a folder stands for Linux's files, and a Python object for NVIDIA's library."""

import random
import sys
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import torch

from torch_ocl import targets
from torch_ocl.runtime import devices, pci
from torch_ocl.runtime.available_memory import available_memory
from torch_ocl.targets import makers, queries
from torch_ocl.targets.nvidia import nvml

GIB, ROOM, ADDRESS = 1 << 30, 512 << 20, "0000:03:00.0"
AMD_FREE_MEMORY, HOST_UNIFIED_MEMORY = 0x4039, 0x1035


@pytest.fixture
def free_on(monkeypatch, tmp_path):
    """What a card of 8 GiB offers, of which this process holds one. The host has three free."""
    hardware = devices.device().hardware

    def free(target, vram=None, connector=None, answers=None, library=None, unreserved=7 * GIB, system="linux"):
        card = tmp_path / str(len(list(tmp_path.iterdir()))) / ADDRESS
        (card / "drm/card1/card1-DP-1").mkdir(parents=True)
        for name, value in zip(("total", "used"), vram or (), strict=False):
            (card / f"mem_info_vram_{name}").write_text(f"{value}\n")
        if connector:
            (card / "drm/card1/card1-DP-1/status").write_text(f"{connector}\n")
        handle = SimpleNamespace(type=4, global_mem_size=8 * GIB)
        device = SimpleNamespace(handle=handle, hardware=replace(hardware, target=target, memory=8 * GIB))
        with monkeypatch.context() as patch:
            patch.setattr(devices, "device", lambda _: device)
            patch.setattr(pci, "address", lambda _: ADDRESS)
            patch.setattr(makers, "PCI_DEVICES", card.parent)
            patch.setattr(queries, "integers", lambda _, code, *kind: (answers or {}).get(code, ()))
            patch.setattr(nvml, "_library", lambda: library)
            patch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=3 * GIB))
            patch.setattr(sys, "platform", system)
            return available_memory(0, unreserved)

    return free


def fake_nvml(free, has_display=False, status=0):
    def memory(_, answer):
        answer._obj[:] = 8 * GIB, free, 8 * GIB - free
        return status

    def display(_, answer):
        answer._obj.value = has_display
        return status

    return SimpleNamespace(
        nvmlDeviceGetHandleByPciBusId_v2=lambda address, _: 0 if address == ADDRESS.encode() else 6,
        nvmlDeviceGetMemoryInfo=memory,
        nvmlDeviceGetDisplayActive=display,
    )


def test_nvidia(free_on):
    assert free_on("nvidia", library=fake_nvml(2 * GIB)) == 2 * GIB
    assert free_on("nvidia", library=fake_nvml(2 * GIB, has_display=True)) == 2 * GIB - ROOM
    assert free_on("nvidia", library=fake_nvml(2 * GIB, status=4)) == free_on("nvidia") == 7 * GIB


@pytest.mark.parametrize("target", ["amd", "mesa"])
def test_amd_on_linux(free_on, target):
    assert free_on(target, vram=(8 * GIB, 6 * GIB), connector="disconnected") == 2 * GIB
    assert free_on(target, vram=(8 * GIB, 6 * GIB), connector="connected") == 2 * GIB - ROOM
    assert free_on(target, vram=(8 * GIB, "")) == 7 * GIB


def test_amd_on_windows(free_on):
    assert free_on("amd", answers={AMD_FREE_MEMORY: (4 << 20, 1 << 20)}, system="win32") == 4 * GIB - ROOM


def test_integrated_gpus_take_the_hosts_figure_beyond_what_is_set_aside(free_on):
    integrated = {HOST_UNIFIED_MEMORY: (1,)}
    assert free_on("intel", answers=integrated) == 3 * GIB - ROOM
    assert free_on("amd", answers=integrated, vram=(2 * GIB, GIB)) == 4 * GIB - ROOM
    assert free_on("amd", answers=integrated, vram=(8 * GIB, 2 * GIB)) == 6 * GIB - ROOM


def test_without_a_figure_it_counts_this_process(free_on):
    assert free_on("intel") == 7 * GIB
    assert free_on("intel", connector="connected") == free_on("intel", system="win32") == 7 * GIB - ROOM


def test_it_is_never_negative_nor_more_than_either_figure(free_on):
    draw = random.Random(0)
    for _ in range(30):
        free, unreserved = (draw.randrange(GIB) for _ in range(2))
        found = free_on("nvidia", library=fake_nvml(free, draw.random() < 0.5), unreserved=unreserved)
        assert max(0, min(free, unreserved) - ROOM) <= found <= min(free, unreserved)


def test_both_of_pytorchs_names_follow_the_figure(monkeypatch):
    target = type(targets.of(devices.device().hardware))
    monkeypatch.setattr(target, "free_memory", lambda *_: 0)
    total = torch.ocl.get_device_properties().total_memory
    assert torch.ocl.mem_get_info() == torch.accelerator.get_memory_info() == (0, total)
