"""The right answer for any file: one sequential decode by PyAV alone."""

import io
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from torch_ocl.video import DeviceInterface, OutputOptions, registry

CLIPS = Path(__file__).parent / "clips"
FRAME_COUNTS = {
    "baseline.mp4": 50,
    "vfr.mp4": 34,
    "editlist_cut.mp4": 45,
    "bframes_no_pts.avi": 49,
    "mpegts.ts": 50,
    "start_10s.mp4": 50,
    "no_duration.webm": 50,
    "rotate_90.mp4": 50,
    "bt709_full.mp4": 50,
    "bt601_limited.mp4": 50,
    "hevc_10bit.mp4": 50,
    "odd_127x95.webm": 50,
    "resolution_change.mp4": 50,
}
QUIET_X265 = "log-level=none:pools=none:frame-threads=1"


def slow_except(names, quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in names]


def sequential_frames(source):
    frames = []
    with av.open(io.BytesIO(source) if isinstance(source, bytes) else str(source)) as container:
        with suppress(av.FFmpegError):
            for packet in container.demux(video=0):
                with suppress(av.InvalidDataError):
                    frames += packet.decode()
        with suppress(av.EOFError):
            frames += container.streams.video[0].codec_context.decode(None)
    return frames


def sequential_decode(source):
    """(N, 3, H, W) uint8, upright. Only the conversion of single frames to RGB is the package's own."""
    frames = sequential_frames(source)
    interface: DeviceInterface = registry.find_interface("cpu", "software")(
        torch.device("cpu"), OutputOptions((frames[0].height, frames[0].width))
    )
    pictures = torch.stack([interface.prepare(frame).to(torch.uint8) for frame in frames]).permute(0, 3, 1, 2)
    return pictures.rot90(round(frames[0].rotation / 90), (2, 3))


def assert_any_order_gives(decoder, expected):
    count = len(expected)
    assert len(decoder) == count
    order = np.random.default_rng(0).permutation(count).tolist()
    wrong = [index for index in [*order, *range(count)] if not torch.equal(decoder[index], expected[index])]
    assert not wrong
    for indices in (order, order[: count // 4], range(1, count, 3)):
        assert torch.equal(decoder.get_frames_at(indices).data, expected[list(indices)])


def remux(data, container, edit=lambda packets: packets, configure=lambda stream: None, options=None):
    """The same pictures in another file; `edit` may drop or change packets."""
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", container, container_options=options) as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        configure(stream)
        for packet in edit([packet for packet in source.demux(video=0) if packet.size]):
            packet.stream = stream
            output.mux(packet)
    return file.getvalue()


def with_bytes(packet, data):
    changed = av.Packet(bytes(data))
    for name in ("pts", "dts", "duration", "time_base", "is_keyframe"):
        setattr(changed, name, getattr(packet, name))
    return changed


def mix(container, videos=(), audio_seconds=0, audio_codec="pcm_s16le", options=None):
    """A file with sound first, if any, and then each encoded video's stream."""
    file = io.BytesIO()
    sources = [av.open(io.BytesIO(video)) for video in videos]
    with av.open(file, "w", container, container_options=options) as output:
        audio = output.add_stream(audio_codec, 8000, layout="mono") if audio_seconds else None
        streams = [output.add_stream_from_template(source.streams.video[0]) for source in sources]
        packets = []
        for tenth in range(10 * audio_seconds):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 800 * tenth
            packets += audio.encode(silence)
        for source, stream in zip(sources, streams, strict=True):
            for packet in source.demux(video=0):
                if packet.size:
                    packet.stream = stream
                    packets.append(packet)
        output.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return file.getvalue()
