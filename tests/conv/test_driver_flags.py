"""Each flag of `torch-ocl conv` that changes what MIOpenDriver computes is followed or refused."""

import json

import pytest
import torch

from torch_ocl.cli import conv as command
from torch_ocl.cli import main, miopen_flags

SMALL = ["conv", "-n 2 -c 4 -H 7 -W 6 -k 6 -y 3 -x 3 -p 1 -q 1 -S direct -i 1 --json"]


@pytest.fixture
def computed(monkeypatch, tmp_path):
    """What the device computed, for each direction."""
    results, relative_error = [], command._relative_error
    monkeypatch.setattr(command, "_relative_error", lambda *pair: results.append(pair[0]) or relative_error(*pair))
    monkeypatch.setenv("PYTORCH_OCL_DB_DIR", str(tmp_path))
    return results


@pytest.mark.parametrize("layout", ["NCHW", pytest.param("NHWC", marks=pytest.mark.slow)])
def test_bias_and_data_files(computed, capsys, tmp_path, layout):
    generator = torch.Generator().manual_seed(0)
    shapes = {"-d": (2, 4, 7, 6), "-e": (6, 4, 3, 3), "-a": (6,), "-D": (2, 6, 7, 6)}
    tensors = {flag: torch.randn(shape, generator=generator) for flag, shape in shapes.items()}
    words = ["-b", "1", "-I", layout, "-f", layout, "-O", layout]
    for number, (flag, tensor) in enumerate(tensors.items()):
        path = tmp_path / f"my data {number}.bin"
        (tensor.movedim(1, -1) if layout == "NHWC" and tensor.ndim > 1 else tensor).numpy().tofile(path)
        words += [flag, str(path)]
    assert main([*SMALL, *words]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["directions"][-1]["direction"], report["notes"]) == ("backward_bias", [])

    *leaves, grad_output = (tensor.double().requires_grad_() for tensor in tensors.values())
    output = torch.conv2d(*leaves, padding=1)
    torch.testing.assert_close(computed, [output, *torch.autograd.grad(output, leaves, grad_output)], rtol=0, atol=2e-5)


def test_a_random_bias_shifts_each_channel(computed):
    assert main([*SMALL, "-F", "1", "-b", "0"]) == main([*SMALL, "-F", "1", "-b", "1"]) == 0
    plain, biased = computed
    shift = (biased - plain).movedim(1, 0).flatten(1)
    assert shift.std(1).max() < 1e-5 < shift.abs().min()


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("-U fp8", "--in_cast_type is fp8"),
        ("-Z 1 -L 4", "vectorised layout"),
        ("-d absent.bin", "absent.bin"),
        ("-e short.bin", "short.bin has 4 bytes, and 6x4x3x3 values of torch.float32 take 864"),
        pytest.param("-n " + "x" * 3_000_000, "invalid int value", id="3 MB"),
    ],
)
def test_what_cannot_be_followed_is_refused(computed, capsys, monkeypatch, tmp_path, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.bin").write_bytes(bytes(4))
    assert main([*SMALL, *flags.split()]) == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert cause in message and len(message) < 1100


def test_flags_at_miopens_defaults_change_nothing():
    spelt_out = miopen_flags.parse("conv", ["-b 0 -Z 0 -L 1 -U -1 -R fp32"])
    assert miopen_flags.problems(spelt_out) == miopen_flags.problems(miopen_flags.parse("conv", []))
    assert spelt_out.warnings == []


def test_pad_mode_holds_for_a_dilated_filter_of_one_tap():
    (problem,) = miopen_flags.problems(miopen_flags.parse("conv", ["-y 1 -x 1 -l 2 -j 2 -p 3 -q 3 -z same -F 1"]))
    assert problem.padding == (0, 0)
