"""Each clip gives what clips/README.md says."""

import pytest
import torch
from video.support import CLIPS, FRAME_COUNTS, assert_any_order_gives, sequential_decode, sequential_frames, slow_except

from torch_ocl.video import TruncatedVideoError, TruncatedVideoWarning, VideoDecoder, VideoError
from torch_ocl.video.testing.reference import psnr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FRAME_COUNTS)
def test_any_order_of_access(name):
    expected = sequential_decode(CLIPS / name)
    assert len(expected) == FRAME_COUNTS[name]
    assert_any_order_gives(VideoDecoder(CLIPS / name, num_decoders=3), expected)


@pytest.mark.parametrize(
    "name",
    slow_except(sorted(FRAME_COUNTS.keys() - {"vfr.mp4"}), {"editlist_cut.mp4", "mpegts.ts", "bframes_no_pts.avi"}),
)
def test_approximate_seeking_is_right_at_a_constant_rate(name):
    decoder = VideoDecoder(CLIPS / name, seek_mode="approximate", num_decoders=2)
    assert_any_order_gives(decoder, sequential_decode(CLIPS / name))


@pytest.mark.parametrize("seek_mode", ["exact", "approximate"])
@pytest.mark.parametrize("name", ["vfr.mp4", "mpegts.ts", "start_10s.mp4", "editlist_cut.mp4"])
def test_frames_by_time(name, seek_mode):
    decoder = VideoDecoder(CLIPS / name, seek_mode=seek_mode)
    times = [frame.time for frame in sequential_frames(CLIPS / name)]
    times = [time for time in times if time < decoder.metadata.end_stream_seconds]
    assert len(times) >= FRAME_COUNTS[name] - 2  # The header of vfr.mp4 ends early.
    for shift in (0, 0.039):
        batch = decoder.get_frames_played_at([time + shift for time in reversed(times)])
        assert batch.pts_seconds.flip(0).tolist() == pytest.approx(times)
        assert torch.equal(batch.data.flip(0), sequential_decode(CLIPS / name)[: len(times)])


def test_frames_of_variable_rate_last_until_the_next():
    batch = VideoDecoder(CLIPS / "vfr.mp4").get_all_frames()
    torch.testing.assert_close((batch.pts_seconds + batch.duration_seconds)[:-1], batch.pts_seconds[1:])


@pytest.mark.parametrize(("name", "begin"), [("mpegts.ts", 1.48), ("start_10s.mp4", 10), ("bframes_no_pts.avi", 0)])
def test_start_time(name, begin):
    times = VideoDecoder(CLIPS / name).get_all_frames().pts_seconds
    assert times.tolist() == pytest.approx([begin + index / 25 for index in range(FRAME_COUNTS[name])])


def test_rotation():
    decoder = VideoDecoder(CLIPS / "rotate_90.mp4")
    assert (decoder.metadata.height, decoder.metadata.width, decoder.metadata.rotation) == (128, 96, 90)
    assert torch.equal(decoder[7], VideoDecoder(CLIPS / "baseline.mp4")[7].rot90(1, (1, 2)))


def test_two_matrices_and_ranges_give_one_picture():
    full, limited = (VideoDecoder(CLIPS / name) for name in ("bt709_full.mp4", "bt601_limited.mp4"))
    assert (full.metadata.color_space, full.metadata.color_range) == ("bt709", "pc")
    assert (full[:].float() - limited[:].float()).mean((0, 2, 3)).abs().max() < 1.5
    assert psnr(full[:], limited[:]) > 30


def test_float32_keeps_ten_bits():
    frame = VideoDecoder(CLIPS / "hevc_10bit.mp4", output_dtype="auto")[3]
    assert frame.dtype == torch.float32
    assert len(frame[1].unique()) > 600
    assert VideoDecoder(CLIPS / "baseline.mp4", output_dtype="auto")[3].dtype == torch.uint8


def test_a_batch_has_the_metadatas_size_across_a_resolution_change():
    decoder = VideoDecoder(CLIPS / "resolution_change.mp4")
    assert decoder[20:30].shape == (10, 3, decoder.metadata.height, decoder.metadata.width) == (10, 3, 96, 128)


def test_truncated_file_gives_what_is_left():
    path = CLIPS / "truncated_faststart.mp4"
    with pytest.warns(TruncatedVideoWarning, match="first 34 frames"):
        decoder = VideoDecoder(path)
    with pytest.warns(TruncatedVideoWarning, match="first 34 frames"):
        approximate = VideoDecoder(path, seek_mode="approximate")
    assert_any_order_gives(decoder, sequential_decode(CLIPS / "baseline.mp4")[:34])
    for ask in (
        lambda: decoder[34],
        lambda: decoder.get_frames_at([0, 49]),
        lambda: decoder.get_frames_in_range(30, 50),
        lambda: decoder.get_frame_played_at(1.9),
        lambda: decoder.get_frames_played_in_range(1, 2),
        lambda: approximate[45],
    ):
        with pytest.raises(TruncatedVideoError, match="truncated_faststart.mp4.*cut short"):
            ask()


def test_missing_index():
    with pytest.raises(VideoError, match="truncated_no_index.mp4.*index .its moov atom. is missing"):
        VideoDecoder(CLIPS / "truncated_no_index.mp4")
