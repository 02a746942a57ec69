import json
import os
import random
import time

import pytest
from support import run_python

from torch_ocl.cli import main
from torch_ocl.runtime import cache, eviction


def age(file, seconds):
    os.utime(file, (time.time() - seconds,) * 2)


def test_the_programs_used_longest_ago_go_first(cache_root, monkeypatch):
    chance, sizes = random.Random(0), {}
    for number in range(30):
        sizes[f"{number}"] = chance.randrange(100, 1000)
        cache.write("programs", f"{number}", bytes(sizes[f"{number}"] - 32))
        age(cache_root / "programs" / f"{number}", 1000 - number)
    cache.read("programs", "0")
    monkeypatch.setenv(eviction.VARIABLE, "5000")
    eviction.trim_programs(is_exiting=True)
    by_use, kept = [*list(sizes)[1:], "0"], {file.name for file in (cache_root / "programs").iterdir()}
    assert kept == set(by_use[-len(kept) :])
    assert sum(map(sizes.get, kept)) <= 5000 < sum(map(sizes.get, by_use[-len(kept) - 1 :]))


def test_only_the_newest_cores_are_kept(cache_root):
    folder = next(cache.folders("core"))
    for number in range(12):
        for suffix in (".so", ".sha256", ".lock"):
            (folder / f"{number:02}{suffix}").touch()
            age(folder / f"{number:02}{suffix}", 1000 - number)
    eviction.trim_cores(keep=folder / "00.so")
    assert {int(file.stem) for file in folder.iterdir()} == {0, *range(13 - eviction.CORES_KEPT, 12)}


@pytest.mark.parametrize("limit", [0, 1 << 30])
def test_a_process_leaves_no_more_than_the_limit(limit, tmp_path, monkeypatch, capsys):
    (tmp_path / "core").symlink_to(next(cache.folders("core")))
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path))
    monkeypatch.setenv(eviction.VARIABLE, str(limit))
    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    ran = run_python("import torch, torch_ocl; print(torch.ones(1, device='ocl').item())")
    assert ran.stdout == "1.0\n", ran.stderr
    assert main(["cache", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["programs"]["count"] == min(limit, 1)


def test_the_command_shows_and_clears(cache_root, capsys):
    cache.write("programs", "key", bytes(2016))
    assert main(["cache"]) == 0 and "2 KiB" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0 and cache.read("programs", "key") is None


def test_a_bad_limit_is_named(monkeypatch, capsys):
    monkeypatch.setenv(eviction.VARIABLE, "1GB")
    assert main(["cache"]) == 2 and f"{eviction.VARIABLE} is '1GB'" in capsys.readouterr().err
