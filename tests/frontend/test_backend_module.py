import pytest
import torch

from torch_ocl.runtime import settings

ocl = torch.backends.ocl


@pytest.fixture(autouse=True)
def restored():
    before = settings.current()
    yield
    torch.set_float32_matmul_precision("highest")
    fields = ("precision", "benchmark", "emulate_passes", "workspace_limit")
    settings.change(**{name: getattr(before, name) for name in fields})


def test_it_imports_like_a_module():
    from torch.backends.ocl import get_mat_mul_precision

    assert get_mat_mul_precision() == "highest"


@pytest.mark.parametrize("name, level", [("high", "high"), ("medium", "default"), ("DEFAULT", "default")])
def test_levels(name, level):
    ocl.set_mat_mul_precision(name)
    assert ocl.get_mat_mul_precision() == settings.current().precision == level


@pytest.mark.parametrize("name", ["low", "", 3])
def test_an_unknown_level_lists_the_choices(name):
    with pytest.raises(ValueError, match="default .*high, highest"):
        ocl.set_mat_mul_precision(name)
    with pytest.raises(ValueError, match="default .*high, highest"), ocl.mat_mul_precision(name):
        pass


def test_it_follows_pytorch_until_it_is_set():
    torch.set_float32_matmul_precision("medium")
    assert ocl.get_mat_mul_precision() == "default"
    ocl.set_mat_mul_precision("high")
    assert ocl.get_mat_mul_precision() == "high"
    ocl.set_mat_mul_precision(None)
    assert ocl.get_mat_mul_precision() == "default"


def test_a_block_nests_and_reaches_backward():
    seen, x = [], torch.ones((), device="ocl", requires_grad=True)
    x.register_hook(lambda _: seen.append(ocl.get_mat_mul_precision()))
    with ocl.mat_mul_precision("high"):
        with ocl.mat_mul_precision("default"):
            x.clone().backward()
        seen.append(ocl.get_mat_mul_precision())
    assert [*seen, ocl.get_mat_mul_precision()] == ["default", "high", "highest"]


@pytest.mark.parametrize("name, value", [("benchmark", True), ("emulate_passes", True), ("workspace_limit", 1 << 20)])
def test_flags_reach_the_planners(name, value):
    setattr(ocl, name, value)
    assert getattr(ocl, name) == getattr(settings.current(), name) == value


@pytest.mark.parametrize(
    "name, value, error",
    [
        ("benchmark", "no", TypeError),
        ("workspace_limit", "1GB", TypeError),
        ("workspace_limit", -1, ValueError),
        ("benchmarks", True, AttributeError),
    ],
)
def test_a_bad_setting_is_refused(name, value, error):
    with pytest.raises(error, match=name):
        setattr(ocl, name, value)
