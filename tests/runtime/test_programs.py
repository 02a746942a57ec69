import errno
import random
from dataclasses import replace
from pathlib import Path

import pytest

from torch_ocl.plan import Kernel
from torch_ocl.runtime import cache, devices, programs
from torch_ocl.runtime.templates import ProgramSpec

SOURCE = "__kernel void ocl_test(__global int* x) { *x = 1; }"


def test_stored_bytes_come_back_from_a_private_folder(cache_root):
    cache.write("programs", "key", b"binary")
    assert cache.read("programs", "key") == b"binary" and cache.read("programs", "other") is None
    assert [path.stat().st_mode & 0o777 for path in (cache_root, cache_root / "programs")] == [0o700, 0o700]


def test_any_damage_reads_as_a_miss(cache_root):
    chooser = random.Random(0)
    cache.write("programs", "key", chooser.randbytes(100))
    file = cache_root / "programs" / "key"
    intact = file.read_bytes()
    for place in chooser.sample(range(len(intact)), 30):
        for damaged in (intact[:place], intact[:place] + bytes([intact[place] ^ 1]) + intact[place + 1 :]):
            file.write_bytes(damaged)
            assert cache.read("programs", "key") is None


def test_a_full_disk_warns_once_and_leaves_nothing(cache_root, monkeypatch):
    def fill_up(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.warns(cache.CacheWarning, match="No space left") as caught:
        cache.write("programs", "one", b"binary")
        cache.write("programs", "two", b"binary")
    assert len(caught) == 1 and not list((cache_root / "programs").iterdir())


def test_an_unwritable_cache_gives_way_to_the_spare(cache_root):
    cache_root.touch()
    with pytest.warns(cache.CacheWarning, match=cache.VARIABLE):
        cache.write("programs", "key", b"binary")
    assert cache.read("programs", "key") == b"binary"


def test_a_folder_that_others_can_write_is_not_read(cache_root):
    cache.write("programs", "key", b"binary")
    (cache_root / "programs").chmod(0o777)
    with pytest.warns(cache.CacheWarning, match="other users"):
        assert cache.read("programs", "key") is None


def test_a_binary_is_reused_only_for_the_same_driver_and_source(cache_root):
    real = devices.device(0)

    def build(source=SOURCE, driver="one"):
        hardware = replace(real.hardware, driver=driver, target="portable")
        assert (
            programs.ProgramCache(real.handle, hardware, lambda: real.context)._program(source).kernel_names
            == "ocl_test"
        )
        return {file.name: file.stat().st_ino for file in (cache_root / "programs").iterdir()}

    first = build()
    assert len(first) == 1 and build() == first
    assert len(build(driver="two")) == 2
    assert len(build(SOURCE.replace("1", "2"))) == 3

    (key,) = first
    cache.write("programs", key, b"the driver refuses this")
    build()
    assert cache.read("programs", key) != b"the driver refuses this"


def test_a_failed_build_names_the_kernel_the_cause_and_the_cure(monkeypatch):
    monkeypatch.setattr(programs, "render", lambda spec: SOURCE.replace("1", "undeclared_name"))
    device = devices.device(0)
    spec = ProgramSpec(Kernel("ops/test.cl"), (), (1, 1, 1), False, device.capabilities)
    with pytest.raises(
        programs.BuildError, match="(?s)could not build ops/test.cl.*undeclared_name.*Update the driver"
    ):
        device.programs.kernel_handle(spec)
