import zipfile

import datasets
import pytest
import torch
from video.support import CLIPS, sequential_decode

from torch_ocl.video import VideoDecoder

CLIP = CLIPS / "baseline.mp4"


def dataset_of(source, device="ocl"):
    return datasets.Dataset.from_dict({"video": [source]}).cast_column("video", datasets.Video(device=device))


def assert_decodes(video, device="ocl"):
    frames = video[10:14]
    assert isinstance(video, VideoDecoder) and frames.device.type == device
    # swscale's rounding is within 3 levels of float64, and ours within 1.
    assert (frames.cpu().int() - sequential_decode(CLIP)[10:14]).abs().max() <= (4 if device == "ocl" else 0)


@pytest.mark.parametrize("stored", ["path", "bytes", "archive"])
def test_a_video_decodes_onto_the_device(stored, tmp_path):
    with zipfile.ZipFile(tmp_path / "clips.zip", "w") as archive:
        archive.write(CLIP, "clip.mp4")
    sources = {"path": str(CLIP), "bytes": CLIP.read_bytes(), "archive": f"zip://clip.mp4::{tmp_path}/clips.zip"}
    assert_decodes(dataset_of(sources[stored])[0]["video"])


def test_a_decoder_survives_map_formats_and_streaming():
    dataset = dataset_of(str(CLIP)).map(lambda row: row | {"frames": len(row["video"])})
    assert dataset[0]["frames"] == 50
    for view in (dataset, dataset.with_format("torch"), dataset.with_format("numpy"), dataset.to_iterable_dataset()):
        assert_decodes(next(iter(view))["video"])
    with pytest.raises(TypeError, match="only a VideoDecoder that it made"):
        datasets.Video().encode_example(VideoDecoder(CLIP))


def test_workers_decode_on_the_cpu_without_torchcodec(monkeypatch):
    monkeypatch.setattr(datasets.config, "TORCHCODEC_AVAILABLE", False)
    dataset = dataset_of(str(CLIP), "cpu")
    assert_decodes(dataset[0]["video"], "cpu")
    loader = torch.utils.data.DataLoader(dataset, num_workers=1, collate_fn=lambda rows: rows[0]["video"][3])
    assert torch.equal(next(iter(loader)), sequential_decode(CLIP)[3])
