"""The ocl interface beyond the contract."""

import itertools
import multiprocessing
import os
from pathlib import Path

import pytest
import torch
from video.support import CLIPS, FRAME_COUNTS

from torch_ocl import fallback
from torch_ocl.video import CropStep, Orientation, OutputOptions, ResizeStep, VideoDecoder, pipeline
from torch_ocl.video.backends.ocl import OclInterface
from torch_ocl.video.testing.reference import MATRICES, error_in_levels, psnr, random_frame
from torch_ocl.video.testing.synthetic import encode
from torch_ocl.video.transforms import CenterCrop, Resize

PATH = CLIPS / "baseline.mp4"
PLANAR = [f"yuv{chroma}p{depth}" for chroma in (420, 422, 444) for depth in ("", "9le", "10le", "12le")]
FORMATS = [*PLANAR, "nv12", "nv16", "p010le", "p012le", "p210le", "rgba", "bgr0", "argb", "0bgr"]


def error_of(sample, options):
    """Also checks that the frames on either side in the batch stay as they were."""
    interface = OclInterface(torch.device("ocl"), options)
    batch = torch.full((3, *options.size, 3), 77, dtype=options.dtype).to("ocl")
    with fallback.forbid():
        interface.convert(interface.prepare(sample.frame), batch[1])
    before, converted, after = batch.cpu()
    assert (before == 77).all() and (after == 77).all()
    return error_in_levels(converted, sample.rgb, options)


@pytest.mark.parametrize("name", [name for name in FRAME_COUNTS if "10bit" not in name])
def test_8_bit_clips_agree_with_the_cpu(name):
    for transforms in ([], [Resize(60), CenterCrop(50)]):
        with fallback.forbid():
            frames = VideoDecoder(CLIPS / name, device="ocl", backend="software", transforms=transforms)[::-3]
        assert frames.device == torch.device("ocl", 0)
        assert min(map(psnr, frames.cpu(), VideoDecoder(CLIPS / name, transforms=transforms)[::-3])) >= 40


def test_random_geometry(kernel_kind):
    def number(least, most):
        return int(torch.randint(least, most + 1, ()))

    for seed in range(40):
        size = (number(1, 40), number(1, 2000 if seed % 8 == 0 else 70))
        orientation = Orientation(*(bool(number(0, 1)) for _ in range(3)))
        steps, (height, width) = [], orientation.turn(size)
        for _ in range(number(0, 3)):
            top, left = number(0, height - 1), number(0, width - 1)
            crop = CropStep(top, left, (number(1, height - top), number(1, width - left)))
            steps.append(crop if number(0, 1) else ResizeStep((number(1, 50), number(1, 300))))
            height, width = steps[-1].size
        options = OutputOptions(orientation.turn(size), orientation, tuple(steps))
        assert error_of(random_frame("yuv420p", size, seed=seed), options) <= 1, options


def test_one_output_from_more_columns_than_fit_in_local_memory(kernel_kind):
    options = OutputOptions((4, 4000), steps=(ResizeStep((2, 3)),))
    assert error_of(random_frame("yuv420p", (4, 4000)), options) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_is_within_a_level_of_float64(format, kernel_kind):
    size = (35, 75)
    for matrix, full_range, steps in itertools.product(MATRICES, (False, True), ((), (ResizeStep((16, 27)),))):
        sample = random_frame(format, size, matrix, full_range)
        assert error_of(sample, OutputOptions(size, steps=steps)) <= 0.51
        assert error_of(sample, OutputOptions(size, steps=steps, dtype=torch.float32, std=(-1, 2, 3))) <= 0.01


def test_the_route_names_a_conversion_by_ffmpeg():
    decoder = VideoDecoder(encode("gif", "gif", pixel_format="rgb8"), device="ocl", backend="software")
    decoder[0]
    assert "planes are uploaded from host memory" in decoder.route
    decoder = VideoDecoder(encode("ffv1", "nut", pixel_format="gray"), device="ocl", backend="software")
    decoder[0]
    assert "FFmpeg converts gray to RGB" in decoder.route


@pytest.mark.parametrize("frames", [200, pytest.param(3000, marks=pytest.mark.slow)])
def test_memory_stays_flat(kernel_kind, monkeypatch, frames):
    monkeypatch.setattr(pipeline, "_READ_AHEAD_BYTES", 2**22)

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    decoder = VideoDecoder(
        encode("mpeg2video", "mpegts", frames=10, size=(240, 320)) * (frames // 10),
        device="ocl",
        backend="software",
        num_decoders=2,
    )
    for index, _ in enumerate(decoder):
        if index == 50:
            host, device = resident(), torch.ocl.memory_reserved()
    assert index == frames - 1
    assert resident() - host < 8 << 20  # Keeping each frame's planes would take 16 MiB or more.
    assert torch.ocl.memory_reserved() - device < 8 << 20


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_is_told_what_to_do():
    inherited = VideoDecoder(PATH, device="ocl")
    inherited[0].cpu()

    def work():
        for attempt in (lambda: inherited[1], lambda: VideoDecoder(PATH, device="ocl")):
            with pytest.raises(RuntimeError, match='baseline.mp4: .*forked.*device="cpu".*"spawn"'):
                attempt()
        assert len(VideoDecoder(PATH)[:]) == 50

    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(30)
    assert worker.exitcode == 0
