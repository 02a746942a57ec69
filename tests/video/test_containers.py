"""The clips' kinds of trouble, in other containers and codecs."""

import io
import warnings
from contextlib import suppress
from fractions import Fraction

import av
import pytest
import torch
from video.support import (
    QUIET_X265,
    assert_any_order_gives,
    mix,
    remux,
    sequential_decode,
    sequential_frames,
    slow_except,
    with_bytes,
)

from torch_ocl.video import TruncatedVideoError, TruncatedVideoWarning, VideoDecoder, VideoError
from torch_ocl.video.testing.synthetic import encode
from torch_ocl.video.transforms import CenterCrop

pytestmark = pytest.mark.filterwarnings("error")

B_FRAMES = {"bf": "2"}
CLOSED = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
OPEN = {"x264-params": "bframes=3:b-adapt=0:scenecut=0:open-gop=1"}
X265 = {"x265-params": QUIET_X265, "preset": "ultrafast"}
KINDS = {
    "h264-mkv": ("libx264", "matroska", {"options": CLOSED}),
    "h264-flv": ("libx264", "flv", {"options": CLOSED}),
    "h264-ntsc-mkv": ("libx264", "matroska", {"options": CLOSED, "rate": Fraction(30000, 1001)}),
    "h264-late-mkv": ("libx264", "matroska", {"options": CLOSED, "frames": range(90000, 90030)}),
    "h264-fragmented": ("libx264", "mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov"}}),
    "h264-open-mp4": ("libx264", "mp4", {"options": OPEN}),
    "h264-open-ts": ("libx264", "mpegts", {"options": OPEN}),
    "h264-open-avi": ("libx264", "avi", {"options": OPEN}),
    "h264-open-raw": ("libx264", "h264", {"options": OPEN}),
    "h264-refresh": ("libx264", "mp4", {"options": {"x264-params": "intra-refresh=1"}, "frames": 45}),
    "h264-interlaced": ("libx264", "mpegts", {"options": {"x264-params": "interlaced=1"}}),
    "h264-clock-wraps": ("libx264", "mpegts", {"frames": range(2386080, 2386110)}),
    "hevc-ts": ("libx265", "mpegts", {"options": X265}),
    "hevc-raw": ("libx265", "hevc", {"options": X265}),
    "hevc-layers": ("libx265", "mp4", {"options": {**X265, "x265-params": f"{QUIET_X265}:temporal-layers=3"}}),
    "mpeg2-ps": ("mpeg2video", "vob", {"options": B_FRAMES}),
    "mpeg2-ts": ("mpeg2video", "mpegts", {"options": B_FRAMES}),
    "mpeg4-avi": ("mpeg4", "avi", {"options": B_FRAMES}),
    "mpeg4-mov": ("mpeg4", "mov", {"options": B_FRAMES}),
    "wmv": ("wmv2", "asf", {}),
    "vp8-webm": ("libvpx", "webm", {}),
    "vp9-ivf": ("libvpx-vp9", "ivf", {"options": {"deadline": "realtime"}}),
    "av1-mp4": ("libsvtav1", "mp4", {"size": (64, 64), "options": {"svtav1-params": "lp=1", "preset": "12"}}),
    "mjpeg-avi": ("mjpeg", "avi", {"pixel_format": "yuvj422p"}),
    "prores": ("prores", "mov", {"pixel_format": "yuv422p10le"}),
    "ffv1-grey": ("ffv1", "nut", {"pixel_format": "gray16le"}),
    "gif": ("gif", "gif", {"pixel_format": "rgb8"}),
    "y4m": ("rawvideo", "yuv4mpegpipe", {}),
}
QUICK_KINDS = {
    "h264-late-mkv",
    "h264-open-ts",
    "h264-open-avi",
    "h264-open-raw",
    "h264-refresh",
    "hevc-layers",
    "mpeg2-ps",
    "mpeg4-avi",
    "gif",
}


@pytest.fixture(autouse=True)
def quiet_encoders(monkeypatch):
    monkeypatch.setenv("SVT_LOG", "0")


@pytest.mark.parametrize("kind", slow_except(KINDS, QUICK_KINDS))
def test_exact_and_approximate(kind):
    codec, container, arguments = KINDS[kind]
    data = encode(codec, container, **arguments)
    expected = sequential_decode(data)
    exact = VideoDecoder(data, num_decoders=2)
    assert_any_order_gives(exact, expected)
    assert exact.metadata.average_fps == pytest.approx(float(arguments.get("rate", 25)), rel=0.01)

    approximate = VideoDecoder(data, seek_mode="approximate", num_decoders=2)
    assert abs(len(approximate) - len(expected)) <= 2
    indices = [27, 3, 19, 20, 9, 0]
    assert torch.equal(approximate.get_frames_at(indices).data, expected[indices])


def test_a_gif_with_uneven_delays_is_never_approximate():
    data = encode("gif", "gif", pixel_format="rgb8", rate=Fraction(30000, 1001))
    assert_any_order_gives(VideoDecoder(data, seek_mode="approximate"), sequential_decode(data))


@pytest.mark.parametrize(("seek_mode", "threads"), [("exact", 3), ("decoded", 1), ("approximate", 3)])
def test_open_groups_in_other_modes(seek_mode, threads):
    data = encode("libx264", "matroska", options=OPEN)
    assert_any_order_gives(VideoDecoder(data, seek_mode=seek_mode, num_ffmpeg_threads=threads), sequential_decode(data))


@pytest.mark.parametrize("container", ["mpegts", "h264"])
@pytest.mark.parametrize("dropped", [4, 9])
def test_recording_that_starts_in_mid_group(container, dropped):
    data = remux(encode("libx264", "mpegts", frames=40, options=OPEN), container, lambda packets: packets[dropped:])
    assert_any_order_gives(VideoDecoder(data), sequential_decode(data))


def test_joined_recordings_whose_clocks_restart():
    data = encode("libx264", "mpegts", options=CLOSED) + encode("libx264", "mpegts", size=(32, 48), options=CLOSED)
    decoder = VideoDecoder(data, num_decoders=2)
    assert_any_order_gives(decoder, sequential_decode(data))
    assert decoder.metadata.duration_seconds == pytest.approx(60 / 25)


def test_parameter_sets_sent_only_where_they_change():
    def without_repeats(packets):
        for number, packet in enumerate(packets):
            data = bytes(packet)
            yield (
                with_bytes(packet, data[data.index(b"\0\0\1\x65") :]) if packet.is_keyframe and number % 30 else packet
            )

    options = {"x264-params": "bframes=0:scenecut=0"}
    first = encode("libx264", "mpegts", options=options)
    second = encode("libx264", "mpegts", frames=range(30, 60), size=(32, 48), options=options)
    data = remux(first + second, "nut", without_repeats)
    assert_any_order_gives(VideoDecoder(data), sequential_decode(data))


def test_invisible_vp8_frames():
    def hide_some(packets):
        for number, packet in enumerate(packets):
            data = bytearray(bytes(packet))
            data[0] &= ~0x10 if number in (5, 17) else 0xFF
            yield with_bytes(packet, data)

    data = remux(encode("libvpx", "webm"), "webm", hide_some)
    expected = sequential_decode(data)
    assert len(expected) == 28
    assert_any_order_gives(VideoDecoder(data), expected)


def test_damaged_frame_is_an_error_and_its_neighbours_keep_their_indices():
    whole = encode("mjpeg", "avi", pixel_format="yuvj420p")
    data = remux(whole, "avi", lambda packets: [*packets[:7], with_bytes(packets[7], bytes(50)), *packets[8:]])
    decoder = VideoDecoder(data, num_decoders=2)
    with pytest.raises(VideoError, match="frame 7 is damaged"):
        decoder[:]
    assert torch.equal(decoder[8:], sequential_decode(whole)[8:])
    frames = iter(decoder)
    assert torch.equal(torch.stack([next(frames) for _ in range(7)]), sequential_decode(whole)[:7])
    with pytest.raises(VideoError, match="frame 7 is damaged"):
        next(frames)
    assert_any_order_gives(VideoDecoder(data, seek_mode="decoded"), sequential_decode(data))


@pytest.mark.parametrize("container", ["matroska", "avi", "flv", "mpegts"])
def test_cut_file(container):
    whole = encode("libx264", container, frames=60, options=CLOSED)
    with pytest.warns(TruncatedVideoWarning):
        decoder = VideoDecoder(whole[: len(whole) * 2 // 3 | 1])
    assert 20 < len(decoder) < 45
    assert_any_order_gives(decoder, sequential_decode(whole)[: len(decoder)])
    with pytest.raises(TruncatedVideoError, match="cut short"):
        decoder[55]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind, (_, container, _) in KINDS.items() if container not in ("mp4", "mov")])
def test_every_kind_of_file_cut(kind):
    codec, container, arguments = KINDS[kind]
    whole = encode(codec, container, **{"frames": 90, **arguments})
    expected = sequential_decode(whole)
    for share in (0.7, 0.8, 0.9):
        data = whole[: int(share * len(whole)) | 1]
        with warnings.catch_warnings(record=True, action="always") as noticed:
            decoder = VideoDecoder(data)
        assert len(decoder) >= len(sequential_frames(data)) - 4
        # These formats state no lengths, so their last picture may be a fragment and those before it may be missing.
        is_whole = len(decoder) == len(expected)
        assert noticed or is_whole or container in ("h264", "hevc", "vob", "nut", "gif", "yuv4mpegpipe")
        certain = len(decoder) if noticed else len(decoder) - 4
        assert torch.equal(decoder[:certain], expected[:certain])
        with suppress(TruncatedVideoError):
            assert len(decoder[certain:]) == len(decoder) - certain


WITH_SOUND = {
    "matroska": ("libx264", "matroska", "pcm_s16le", {}),
    "webm": ("libvpx", "webm", "libopus", {}),
    "flv": ("libx264", "flv", "aac", {}),
    "asf": ("wmv2", "asf", "pcm_s16le", {}),
    "nut": ("libx264", "nut", "pcm_s16le", {}),
    "avi": ("mpeg4", "avi", "pcm_s16le", {}),
    "mov": ("libx264", "mov", "pcm_s16le", {}),
    "fragmented": ("libx264", "mp4", "pcm_s16le", {"movflags": "frag_keyframe"}),
    "dash": ("libx264", "mp4", "pcm_s16le", {"movflags": "dash"}),
}


def with_longer_sound(kind):
    codec, container, audio_codec, options = WITH_SOUND[kind]
    return mix(container, [encode(codec, "mov" if codec == "libx264" else "avi", frames=40)], 3, audio_codec, options)


@pytest.mark.parametrize("kind", WITH_SOUND)
def test_sound_that_outlasts_the_pictures_adds_no_frames_and_is_no_cut(kind):
    data = with_longer_sound(kind)
    exact, approximate = (VideoDecoder(data, seek_mode=mode) for mode in ("exact", "approximate"))
    assert (len(exact), len(approximate), approximate.metadata.num_frames_from_content) == (40, 40, None)
    assert approximate.metadata.duration_seconds == pytest.approx(1.6)
    assert torch.equal(approximate[:], sequential_decode(data))


@pytest.mark.parametrize("container", ["matroska", "flv", "nut", "asf"])
def test_approximate_length_of_a_silent_file(container):
    data = encode("wmv2" if container == "asf" else "libx264", container, frames=range(50, 90))
    assert len(VideoDecoder(data, seek_mode="approximate")) == 40


@pytest.mark.parametrize("seek_mode", ["exact", "approximate"])
@pytest.mark.parametrize("kind", ["matroska", "webm", "flv", "asf", "avi"])
def test_a_file_with_sound_that_is_cut_between_pictures(kind, seek_mode):
    whole = with_longer_sound(kind)
    cut = [packet.pos for packet in av.open(io.BytesIO(whole)).demux(video=0)][25]
    with pytest.warns(TruncatedVideoWarning):
        decoder = VideoDecoder(whole[:cut], seek_mode=seek_mode)
    assert 15 < len(decoder) <= 25
    assert torch.equal(decoder[:], sequential_decode(whole)[: len(decoder)])
    with pytest.raises(TruncatedVideoError):
        decoder[39]


def test_several_streams():
    large, small = encode(size=(64, 96)), encode("libx264", frames=20)
    data = mix("matroska", [large, small], audio_seconds=1)
    assert VideoDecoder(data).stream_index == av.open(io.BytesIO(data)).streams.best("video").index
    assert_any_order_gives(VideoDecoder(data, stream_index=1), sequential_decode(large))
    assert_any_order_gives(VideoDecoder(data, stream_index=2), sequential_decode(small))
    for index, found in ((0, "is audio"), (3, "does not exist"), (-1, "does not exist")):
        with pytest.raises(VideoError, match=rf"stream {index} {found}; the video streams are \[1, 2\]"):
            VideoDecoder(data, stream_index=index)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_display_matrix(degrees, mirrored):
    stored = encode("libx264", frames=2, options={"x264-params": "sar=4/3"})
    data = remux(stored, "mp4", configure=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored))
    expected = sequential_decode(stored).rot90(degrees // 90, (2, 3))
    expected = expected.flip(3) if mirrored else expected
    decoder = VideoDecoder(data)
    assert torch.equal(decoder[:], expected)

    metadata = decoder.metadata
    assert (metadata.height, metadata.width) == expected.shape[2:]
    assert metadata.pixel_aspect_ratio == (Fraction(3, 4) if degrees % 180 else Fraction(4, 3))
    assert (metadata.rotation or 0) % 360 == degrees % 360

    cropped = VideoDecoder(data, transforms=[CenterCrop((expected.shape[2] - 8, 20))])
    left = expected.shape[3] // 2 - 10
    assert torch.equal(cropped[:], expected[:, :, 4:-4, left : left + 20])
    assert cropped.metadata == metadata
