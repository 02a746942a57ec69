"""A small detector and pictures of boxes for it. Import this before Ultralytics, which would reach the network."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

_settings = tempfile.TemporaryDirectory()
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=_settings.name, ULTRALYTICS_API_KEY="")

SIZE = 32
MODEL = {
    "nc": 2,
    "backbone": [[-1, 1, "Conv", [8, 3, 2]], [-1, 1, "Conv", [8, 3, 2]], [-1, 1, "SPPF", [8, 5]]],
    "head": [[[2], 1, "Detect", ["nc"]]],
    "reg_max": 4,
}
TRAINING = {"imgsz": SIZE, "batch": 4, "nbs": 4, "epochs": 2, "workers": 0, "plots": False, "mosaic": 0.0}
TRAINING |= {"optimizer": "SGD", "warmup_epochs": 0, "exist_ok": True}


def prepare(folder):
    """Writes model.yaml, data.yaml and the pictures, and puts a font where Ultralytics would download one."""
    import matplotlib
    from ultralytics.utils import USER_CONFIG_DIR

    shutil.copy(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", USER_CONFIG_DIR / "Arial.ttf")
    generator = np.random.default_rng(0)
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for index in range(4):
        picture = generator.integers(0, 60, (SIZE, SIZE, 3), np.uint8)
        (x, y), (width, height) = generator.integers(2, 10, 2), generator.integers(12, 20, 2)
        picture[y : y + height, x : x + width, index % 2] += 190
        Image.fromarray(picture).save(folder / f"images/{index}.png")
        box = np.array([x + width / 2, y + height / 2, width, height]) / SIZE
        (folder / f"labels/{index}.txt").write_text(" ".join(map(str, [index % 2, *box])))
    data = {"path": str(folder), "train": "images", "val": "images", "names": ["red", "green"]}
    (folder / "data.yaml").write_text(json.dumps(data))
    (folder / "model.yaml").write_text(json.dumps(MODEL))


def untrained(folder):
    from ultralytics import YOLO

    torch.manual_seed(0)
    return YOLO(folder / "model.yaml", "detect")


def trained(folder, name, **options):
    model = untrained(folder)
    model.train(data=folder / "data.yaml", project=folder, name=name, **TRAINING | options)
    return model
