"""`custom_frame_mappings`, in the forms that ffprobe prints."""

import io
import json

import av
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from video.support import CLIPS, assert_any_order_gives, mix, sequential_decode

from torch_ocl.video import VideoDecoder
from torch_ocl.video.testing.synthetic import encode

FIRST, SECOND = encode("libx264", frames=60), encode(frames=20, rate=10, size=(32, 32))
DATA = mix("matroska", [FIRST, SECOND], audio_seconds=3)
EXPECTED = {1: sequential_decode(FIRST), 2: sequential_decode(SECOND)}
SUBTITLE = {"media_type": "subtitle", "pts": 200000, "num_rects": 1}


def probe(data):
    with av.open(io.BytesIO(data)) as container:
        return [
            {"media_type": packet.stream.type, "stream_index": packet.stream.index}
            | {"key_frame": int(frame.key_frame), "pts": frame.pts, "duration": frame.duration}
            for packet in container.demux()
            for frame in packet.decode()
        ]


FRAMES = probe(DATA)


def without(frames, *names):
    return [{name: value for name, value in frame.items() if name not in names} for frame in frames]


def of_streams(*indices):
    return [frame for frame in FRAMES if frame["stream_index"] in indices]


def unlabelled(frames):
    return without(frames, "media_type", "stream_index")


def decoder_of(frames, stream_index=1):
    return VideoDecoder(DATA, stream_index=stream_index, custom_frame_mappings=json.dumps({"frames": frames}))


@pytest.mark.parametrize(
    ("frames", "stream_index"),
    [
        ([*FRAMES, SUBTITLE], 1),
        (FRAMES, 2),
        ([*without(FRAMES, "media_type"), {}], 1),
        (without(of_streams(0, 2), "stream_index"), 2),
        (unlabelled(of_streams(1)), 1),
        (unlabelled(of_streams(1))[::-1], 1),
        (without(FRAMES, "duration"), 1),
        ([frame | {"duration": "N/A"} for frame in FRAMES], 1),
        ([{"pkt_pts": f["pts"], "pkt_duration": "40", "key_frame": f["key_frame"]} for f in of_streams(1)], 1),
    ],
    ids=["all", "second", "index only", "type only", "selected", "unsorted", "no durations", "N/A", "old names"],
)
def test_only_the_streams_own_frames_count(frames, stream_index):
    decoder, expected = decoder_of(frames, stream_index), EXPECTED[stream_index]
    assert len(decoder) == decoder.metadata.num_frames_from_content == len(expected)
    assert decoder.metadata.duration_seconds == pytest.approx({1: 2.4, 2: 2}[stream_index])
    assert torch.equal(decoder[::-3], expected.flip(0)[::3])


@pytest.mark.parametrize(
    "frames",
    [
        unlabelled(of_streams(0, 1)),
        without(FRAMES, "stream_index"),
        unlabelled([f for f in FRAMES if f["stream_index"] == 1 or f["stream_index"] == 0 and f["pts"] == 2100]),
        unlabelled(of_streams(2)),
        of_streams(0, 2),
        of_streams(1)[10:],
        [frame | {"pts": frame["pts"] * 90} for frame in FRAMES],
        of_streams(1)[::2],
        [],
    ],
    ids=[
        "with sound",
        "two videos",
        "late sound",
        "other video",
        "absent",
        "a part",
        "other file",
        "half rate",
        "empty",
    ],
)
def test_a_list_that_does_not_single_out_the_stream_is_refused(frames):
    with pytest.raises(ValueError, match="does not describe stream 1: .*ffprobe -select_streams 1"):
        decoder_of(frames)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: io.StringIO("\ufeff" + text),
        lambda text: io.BytesIO(text.encode("utf-16")),
        lambda text: text.replace('"frames": [', '"packets_and_frames": [{"type": "packet", "pts": 7}, '),
    ],
    ids=["BOM", "UTF-16", "with packets"],
)
def test_a_list_as_it_is_saved(save):
    text = json.dumps({"frames": [frame | {"type": "frame"} for frame in FRAMES]})
    assert len(VideoDecoder(DATA, stream_index=1, custom_frame_mappings=save(text))) == 60


@pytest.mark.parametrize("name", ["vfr.mp4", "editlist_cut.mp4", "bframes_no_pts.avi"])
def test_clips(name):
    mappings = json.dumps({"frames": probe((CLIPS / name).read_bytes())})
    decoder = VideoDecoder(CLIPS / name, custom_frame_mappings=mappings, num_decoders=2)
    assert_any_order_gives(decoder, sequential_decode(CLIPS / name))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 100_000, "nested too deeply"),
        ('{"frames": [{"key_frame": 1}]}', "lacks 'pts'"),
        ('{"frames": [{"key_frame": 1, "pts": "' + "x" * 3_000_000 + '"}]}', "invalid literal"),
    ],
    ids=["deep", "no pts", "3 MB"],
)
def test_bad_json(text, cause):
    with pytest.raises(ValueError, match=f"custom_frame_mappings must be JSON.*{cause}") as raised:
        VideoDecoder(DATA, custom_frame_mappings=text)
    assert len(str(raised.value)) < 400


ANY_JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["", "7", "video"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["frames", *FRAMES[0]]), inner),
    max_leaves=6,
)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(ANY_JSON)
def test_any_other_json_is_a_value_error(value):
    for mappings in (value, {"frames": [value, of_streams(1)[1]]}):
        with pytest.raises(ValueError, match="custom_frame_mappings"):
            VideoDecoder(FIRST, custom_frame_mappings=json.dumps(mappings))
