import copy
import io
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from video.support import CLIPS, sequential_decode, sequential_frames

from torch_ocl.video import FrameBatch, VideoDecoder, pipeline, register_device_interface
from torch_ocl.video.backends.cpu import CpuInterface
from torch_ocl.video.reading import pool
from torch_ocl.video.reading.bitstream import Bitstream
from torch_ocl.video.reading.parallel import decode_in_parallel
from torch_ocl.video.reading.pool import split_into_runs
from torch_ocl.video.reading.track import Track
from torch_ocl.video.testing.synthetic import encode

PATH = CLIPS / "baseline.mp4"
EXPECTED = sequential_decode(PATH)
SEEDED = settings(max_examples=25, derandomize=True, deadline=None, database=None)


class ReadAndSeekOnly:
    def __init__(self, data):
        file = io.BytesIO(data)
        self.read, self.seek = file.read, file.seek


@pytest.mark.parametrize(
    "make",
    [
        str,
        lambda path: path.as_uri(),
        lambda path: f"file:{path}",
        lambda path: path.read_bytes(),
        lambda path: torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)[None],
        lambda path: torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8),
        lambda path: io.BytesIO(path.read_bytes()),
        lambda path: ReadAndSeekOnly(path.read_bytes()),
    ],
    ids=["str", "uri", "short-uri", "bytes", "row", "tensor", "file", "read-and-seek"],
)
def test_sources(make):
    assert torch.equal(VideoDecoder(make(PATH), num_decoders=3)[:], EXPECTED)


def test_a_name_is_never_a_protocol_or_a_pattern(tmp_path):
    path = tmp_path / "concat:take%d:1.png"
    path.write_bytes(PATH.read_bytes())
    assert len(VideoDecoder(str(path))) == 50


def test_rgb_is_ffmpegs_own():
    theirs = np.stack([frame.to_ndarray(format="rgb24") for frame in sequential_frames(PATH)])
    assert torch.equal(VideoDecoder(PATH, dimension_order="NHWC")[:], torch.from_numpy(theirs))


@SEEDED
@given(st.lists(st.slices(60) | st.integers(-50, 49) | st.lists(st.integers(-50, 49), max_size=8), max_size=5))
def test_any_series_of_requests_indexes_as_a_tensor_does(requests):
    decoder = VideoDecoder(PATH, num_decoders=2)
    for request in requests:
        actual = decoder.get_frames_at(request).data if isinstance(request, list) else decoder[request]
        assert torch.equal(actual, EXPECTED[torch.tensor(np.arange(50)[request].tolist(), dtype=torch.int64)])


@SEEDED
@given(st.sets(st.integers(0, 500), min_size=1), st.integers(1, 60), st.integers(1, 5))
def test_runs_cover_each_position_once_and_split_no_group(positions, group, readers):
    positions = np.array(sorted(positions))
    runs = split_into_runs(positions, positions // group * group, readers)
    assert sum(sorted(runs), []) == positions.tolist()
    assert runs[0][0] == positions[0]
    assert sum(len({position // group for position in run}) for run in runs) == len(set(positions // group))


def test_frames_and_batches():
    decoder = VideoDecoder(PATH)
    data, pts_seconds, duration_seconds = decoder.get_frame_at(np.int64(5))
    assert (data.shape, pts_seconds, duration_seconds) == ((3, 96, 128), 0.2, 0.04)
    batch = decoder.get_frames_in_range(10, 100, 15)
    assert batch.data.is_contiguous(memory_format=torch.channels_last)
    assert batch.pts_seconds.tolist() == [0.4, 1.0, 1.6]
    assert [type(item) for item in batch] == [FrameBatch] * 3
    assert torch.equal(batch[1].data, EXPECTED[25])
    assert "(3, 3, 96, 128)" in repr(batch)
    assert torch.equal(decoder.get_frames_at(torch.tensor([4, 2])).data, EXPECTED[[4, 2]])


@pytest.mark.parametrize("seek_mode", ["exact", "approximate"])
@pytest.mark.parametrize(
    ("start", "stop", "fps", "indices"),
    [
        (0.2, 0.4, None, [5, 6, 7, 8, 9]),
        (0.21, 0.41, None, [5, 6, 7, 8, 9, 10]),
        (0.3, 0.3, None, []),
        (1.97, 2, None, [49]),
        (0, 0.5, 10, [0, 2, 5, 7, 10]),
        (0, 0.08, 50, [0, 0, 1, 1]),
    ],
)
def test_frames_played_in_range(start, stop, fps, indices, seek_mode):
    batch = VideoDecoder(PATH, seek_mode=seek_mode).get_frames_played_in_range(start, stop, fps)
    assert torch.equal(batch.data, EXPECTED[indices])
    times = [start + step / fps for step in range(len(indices))] if fps else [index / 25 for index in indices]
    assert batch.pts_seconds.tolist() == pytest.approx(times)


@pytest.mark.parametrize("frames_ahead", [1, 15, 1000])
@pytest.mark.parametrize("num_decoders", [1, 3])
def test_iteration(monkeypatch, num_decoders, frames_ahead):
    monkeypatch.setattr(pipeline, "_READ_AHEAD_BYTES", frames_ahead * EXPECTED[0].nbytes)
    decoder = VideoDecoder(PATH, num_decoders=num_decoders)
    assert torch.equal(torch.stack(list(decoder)), EXPECTED)
    batches = [batch.data for batch in decoder.iter_batches(7, start=3, step=2)]
    assert [len(batch) for batch in batches] == [7, 7, 7, 3]
    assert torch.equal(torch.cat(batches), EXPECTED[3::2])
    assert torch.equal(torch.cat([batch.data for batch in decoder.iter_batches(4, 9, None, -1)]), EXPECTED[:10].flip(0))
    assert not list(decoder.iter_batches(4, 9, 9))


def test_iterators_read_only_so_far_ahead_and_let_other_requests_through(monkeypatch, decoded):
    monkeypatch.setattr(pipeline, "_READ_AHEAD_BYTES", 15 * EXPECTED[0].nbytes)
    decoder = VideoDecoder(PATH, num_decoders=3)
    frames = iter(decoder)
    for index in range(5):
        assert torch.equal(next(frames), EXPECTED[index])
    assert max(decoded) < 24
    assert torch.equal(decoder[::7], EXPECTED[::7])
    assert torch.equal(torch.stack(list(frames)), EXPECTED[5:])


def test_metadata():
    metadata = VideoDecoder(CLIPS / "editlist_cut.mp4").metadata
    assert (metadata.codec, metadata.pixel_format, metadata.time_base) == ("h264", "yuv420p", Fraction(1, 12800))
    assert (metadata.num_frames, metadata.num_frames_from_content, metadata.num_frames_from_header) == (45, 45, 50)
    assert (metadata.begin_stream_seconds, metadata.end_stream_seconds, metadata.average_fps) == (0, 1.8, 25)
    assert (metadata.rotation, metadata.pixel_aspect_ratio) == (None, 1)
    assert VideoDecoder(PATH, seek_mode="approximate").metadata.num_frames_from_content is None


def test_callers_may_add_to_the_metadata():
    decoder = VideoDecoder(PATH)
    decoder.metadata.path = "a.mp4"
    assert pickle.loads(pickle.dumps(decoder.metadata)).path == copy.copy(decoder).metadata.path == "a.mp4"
    assert torch.equal(copy.copy(decoder)[3], EXPECTED[3])


@pytest.mark.parametrize(
    ("ask", "indices"),
    [
        (lambda d: d.get_frames_at(torch.linspace(0, 8, 3)), [0, 4, 8]),
        (lambda d: d.get_frames_at(torch.linspace(0, 49, 4, requires_grad=True)), [0, 16, 32, 49]),
        (lambda d: d.get_frames_at(torch.tensor([-1.5, -0.5], dtype=torch.bfloat16)), [49, 0]),
        (lambda d: d.get_frames_at(torch.tensor([[1], [2]])), [1, 2]),
        (lambda d: d.get_frames_at(torch.tensor(3)), [3]),
        (lambda d: d.get_frames_at([torch.tensor([1]), torch.tensor(2)]), [1, 2]),
        (lambda d: d.get_frame_at(torch.tensor(3.7)), 3),
        (lambda d: d.get_frames_in_range(0, 3, None), [0, 1, 2]),
        (lambda d: d.get_frames_in_range(*torch.tensor([0, 5, 2])), [0, 2, 4]),
        (lambda d: d.get_frame_played_at(torch.tensor([0.5], requires_grad=True)), 12),
        (lambda d: d.get_frames_played_in_range(*torch.tensor([[0.5], [0.75], [8]])), [12, 15]),
        (lambda d: d.get_all_frames(Fraction(3, 2)), [0, 16, 33]),
    ],
)
def test_requests_in_the_forms_that_torchcodec_takes(ask, indices):
    decoder = VideoDecoder(PATH, stream_index=np.int64(0), num_ffmpeg_threads=torch.tensor(1))
    assert torch.equal(ask(decoder).data, EXPECTED[indices])


@pytest.fixture
def decoded(monkeypatch):
    """Counts the frames that come out of FFmpeg."""
    frames, decode = [], Track.decode

    def counting(*arguments):
        released = decode(*arguments)
        frames.extend(frame.pts for frame in released)
        return released

    monkeypatch.setattr(Track, "decode", counting)
    return frames


@pytest.mark.parametrize("seek_mode", ["exact", "approximate"])
def test_nothing_is_decoded_twice_or_needlessly(decoded, monkeypatch, seek_mode):
    decoder = VideoDecoder(PATH, seek_mode=seek_mode, num_decoders=1)
    decoded.clear()
    list(decoder)
    assert len(decoded) == 50

    def cost():
        decoded.clear()
        decoder.get_frames_at([22, 22, 46])
        return len(decoded)

    skipping = cost()
    monkeypatch.setattr(Bitstream, "can_skip_unreferenced", False)
    assert skipping + 4 <= cost() <= 24  # Two groups of 12, each with B-frames that nothing refers to.


def test_groups_decode_side_by_side(scratch_registry):
    both_working = threading.Barrier(2, timeout=20)

    class Meeting(CpuInterface):
        def prepare(self, frame):
            both_working.wait()
            return super().prepare(frame)

    register_device_interface("cpu", "meeting", Meeting)
    batch = VideoDecoder(PATH, backend="meeting", num_decoders=2).get_frames_at([5, 30])
    assert torch.equal(batch.data, EXPECTED[[5, 30]])


def test_an_interrupted_request_leaves_no_thread_and_a_working_decoder(scratch_registry):
    interruptions = [KeyboardInterrupt]

    class Interrupted(CpuInterface):
        def convert(self, surface, out):
            if interruptions:
                raise interruptions.pop()
            super().convert(surface, out)

    register_device_interface("cpu", "interrupted", Interrupted)
    decoder = VideoDecoder(PATH, backend="interrupted", num_decoders=3)
    with pytest.raises(KeyboardInterrupt):
        decoder[::2]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("torch_ocl.video")]
    assert torch.equal(decoder[:], EXPECTED)


def test_threads_may_share_a_decoder():
    decoder = VideoDecoder(PATH)
    with ThreadPoolExecutor(3) as threads:
        assert torch.equal(torch.stack(list(threads.map(decoder.__getitem__, range(0, 50, 4)))), EXPECTED[::4])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_cpu_decoder_works_on_in_a_forked_worker():
    decoder = VideoDecoder(PATH, num_ffmpeg_threads=2)
    decoder[3]
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not torch.equal(decoder[4:40], EXPECTED[4:40])), daemon=True
    )
    worker.start()
    assert torch.equal(decoder[4], EXPECTED[4])
    worker.join(30)
    assert worker.exitcode == 0


def test_closing():
    with VideoDecoder(encode()) as decoder:
        decoder[0]
    with pytest.raises(ValueError, match="closed"):
        decoder[0]


@pytest.mark.parametrize("cost, num_decoders, most", [(50, None, 1), (50, 2, 2)])
def test_a_short_read_opens_few_costly_decoders_unless_told_to(monkeypatch, cost, num_decoders, most):
    opened = []
    monkeypatch.setattr(CpuInterface, "opening_cost", cost)
    monkeypatch.setattr(
        pool, "decode_in_parallel", lambda *given: opened.append(given[1]) or decode_in_parallel(*given)
    )
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    assert torch.equal(VideoDecoder(PATH, num_decoders=num_decoders)[:], EXPECTED)
    assert max(opened, default=1) == most
    assert [pool.readers_worth_opening(frames, 60, 8) for frames in (1, 240, 1500, 10**6)] == [1, 2, 5, 8]
