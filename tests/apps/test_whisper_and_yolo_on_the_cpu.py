"""A program that uses Whisper and Ultralytics on the CPU gets the same results with our import as without."""

from importlib.util import find_spec

import pytest
from support import run_python

PROGRAM = """
import sys
from pathlib import Path
from apps import tiny_whisper, tiny_yolo
import ultralytics.engine.trainer, whisper

folder = Path(sys.argv[1])
if folder.name == "with":
    import torch_ocl
    from ultralytics.engine.trainer import select_device
    assert whisper.load_model.__wrapped__ and select_device.__wrapped__
speech = tiny_whisper.transcribe(whisper.load_model(tiny_whisper.write_checkpoint(folder / "tiny.pt"), "cpu"))
tiny_yolo.prepare(folder)
model = tiny_yolo.trained(folder, "run", device="cpu", epochs=1)
losses = {name: values for name, values in model.trainer.read_results_csv().items() if "loss" in name}
boxes = model.predict(folder / "images/0.png", imgsz=32, conf=1e-6, max_det=3, device="cpu")[0].boxes.data.tolist()
assert speech["segments"] and losses and boxes and ("torch_ocl" in sys.modules) == (folder.name == "with")
(folder / "results").write_text(repr((speech, losses, boxes)))
"""


@pytest.mark.skipif(not (find_spec("whisper") and find_spec("ultralytics")), reason="needs Whisper and Ultralytics")
def test_our_import_changes_nothing_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    for name in ("with", "without"):
        (tmp_path / name).mkdir()
        ran = run_python(PROGRAM, str(tmp_path / name))
        assert ran.returncode == 0, ran.stderr
    assert (tmp_path / "with/results").read_text() == (tmp_path / "without/results").read_text()
