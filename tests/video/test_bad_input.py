import io
import os
import warnings
from contextlib import suppress

import numpy as np
import pytest
import torch
from video.support import CLIPS, mix

from torch_ocl.video import VideoDecoder, VideoError, samplers
from torch_ocl.video.transforms import Resize

PATH = CLIPS / "baseline.mp4"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (lambda: b"", "the file is empty"),
        (lambda: b"Dear diary,\n" * 500, "not a video"),
        (lambda: np.random.default_rng(0).bytes(5000), "not a video"),
        (lambda: mix("wav", audio_seconds=1), "no video stream; the file holds audio"),
        (lambda: (CLIPS / "truncated_faststart.mp4").read_bytes()[:1500], "cut short before its first whole frame"),
        (lambda: b"YUV4MPEG2 W60000 H60000 F25:1 C420\nFRAME\n" + bytes(100), "too large"),
    ],
    ids=["empty", "text", "noise", "audio", "header-only", "huge-frame"],
)
def test_unreadable_file(tmp_path, contents, message):
    path = tmp_path / "bad.txt"
    path.write_bytes(contents())
    with pytest.raises(VideoError, match=f"bad.txt: .*{message}"):
        VideoDecoder(path)


def test_things_that_are_not_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.mp4"):
        VideoDecoder(tmp_path / "absent.mp4")
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        VideoDecoder(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(VideoError, match="pipe: a pipe or device cannot seek"):
        VideoDecoder(tmp_path / "pipe")
    for source in (7, io.StringIO("text"), torch.zeros(4)):
        with pytest.raises(TypeError, match="uint8 tensor"):
            VideoDecoder(source)


@pytest.mark.parametrize(
    ("ask", "error", "message"),
    [
        (lambda d: d[50], IndexError, "baseline.mp4: frame 50 is out of range: it has 50 frames"),
        (lambda d: d[-51], IndexError, "frame -51 is out of range"),
        (lambda d: d.get_frames_at([0, 10**30]), IndexError, "out of range"),
        (lambda d: d.get_frames_at([0.5]), TypeError, "whole numbers"),
        (lambda d: d.get_frames_at(torch.tensor([True, False])), TypeError, "whole numbers"),
        (lambda d: d.get_frames_at(torch.tensor([float("nan")])), TypeError, "whole numbers"),
        (lambda d: d.get_frames_at(torch.tensor([1e30])), IndexError, "out of range"),
        (lambda d: d.get_frames_at([[1]]), ValueError, "1-D"),
        (lambda d: d["3"], TypeError, "whole number"),
        (lambda d: d.get_frame_played_at(2), IndexError, "no frame plays at 2 s: .* from 0 s to 2 s"),
        (lambda d: d.get_frame_played_at(float("nan")), IndexError, "no frame plays at nan"),
        (lambda d: d.get_frames_played_in_range(1, 0.5), ValueError, "not a range"),
        (lambda d: d.get_frames_in_range(0, 5, 0), ValueError, "step must be"),
        (lambda d: d.get_all_frames(fps=0), ValueError, "fps must be positive"),
        (lambda d: d.get_all_frames(fps=1e12), torch.OutOfMemoryError, "baseline.mp4: 2,000,000,000,000 frames"),
        (lambda d: samplers.clips_at_random_indices(d, num_clips=10**12), torch.OutOfMemoryError, "fewer frames"),
    ],
)
def test_bad_request_leaves_the_decoder_usable(ask, error, message):
    decoder = VideoDecoder(PATH)
    with pytest.raises(error, match=message):
        ask(decoder)
    assert decoder[1].shape == (3, 96, 128)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dimension_order", "HWC"),
        ("seek_mode", "fast"),
        ("output_dtype", torch.int8),
        ("num_ffmpeg_threads", -1),
        ("num_decoders", 0),
    ],
)
def test_bad_argument(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        VideoDecoder(PATH, **{name: value})


@pytest.mark.parametrize("device", ["cpu", "ocl"])
def test_frame_too_large_for_memory(device):
    with pytest.raises(torch.OutOfMemoryError, match="baseline.mp4: 1 frame of 2000000x2000000"):
        VideoDecoder(PATH, device=device, transforms=[Resize((2_000_000, 2_000_000))])


def test_batch_that_fits_the_device_but_not_what_is_free():
    decoder = VideoDecoder(PATH, device="ocl", backend="software", transforms=[Resize(1500)])
    torch.ocl.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(torch.OutOfMemoryError, match="baseline.mp4: 20 frames of 2000x1500 .* more than is free"):
            decoder[:20]
    finally:
        torch.ocl.set_per_process_memory_fraction(1.0)


def test_file_that_shrinks_while_open(tmp_path):
    path = tmp_path / "shrinking.ts"
    path.write_bytes((CLIPS / "mpegts.ts").read_bytes())
    decoder = VideoDecoder(path)
    os.truncate(path, 20000)
    with pytest.raises(VideoError, match="shrinking.ts: .*changed since the file was opened"):
        decoder[45]


@pytest.mark.parametrize("rounds", [4, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["baseline.mp4", "mpegts.ts", "bframes_no_pts.avi", "no_duration.webm"])
def test_random_damage_gives_frames_or_a_video_error(name, rounds):
    generator = np.random.default_rng(0)
    for _ in range(rounds):
        data = np.frombuffer((CLIPS / name).read_bytes(), np.uint8).copy()
        data[generator.integers(len(data), size=30)] = generator.integers(256, size=30)
        data = data[: generator.integers(len(data) // 4, 2 * len(data))].tobytes()
        with warnings.catch_warnings(action="ignore"), suppress(VideoError):
            decoder = VideoDecoder(data, seek_mode=generator.choice(["exact", "approximate"]), num_decoders=2)
            count = len(range(len(decoder))[:100:7])
            assert decoder[:100:7].shape == (count, 3, decoder.metadata.height, decoder.metadata.width)
