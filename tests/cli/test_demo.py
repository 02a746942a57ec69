import json

import torch

from torch_ocl.cli import main


def test_the_demo_learns_on_the_device(capsys):
    assert main(["demo", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["accuracy"] >= 0.97 and result["fallbacks"] == []
    assert result["name"] == torch.ocl.get_device_name(0)


def test_it_prints_for_people(capsys):
    assert main(["demo", "--epochs", "1"]) == 0
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("digits, on ocl:0", "Test accuracy: ", "images/s", "to the CPU: none"))
