import pytest
import torch
from video.support import CLIPS, sequential_decode

from torch_ocl.video import VideoDecoder, samplers

PATH = CLIPS / "start_10s.mp4"
EXPECTED = sequential_decode(PATH)


def indices_of(clips):
    indices = ((clips.pts_seconds - 10) * 25).round().long()
    assert torch.equal(clips.data, EXPECTED[indices])
    return indices.tolist()


def test_regular_indices_reach_the_last_whole_clip():
    clips = samplers.clips_at_regular_indices(
        VideoDecoder(PATH), num_clips=3, num_frames_per_clip=3, num_indices_between_frames=2
    )
    assert indices_of(clips) == [[0, 2, 4], [22, 24, 26], [45, 47, 49]]


def test_regular_timestamps():
    clips = samplers.clips_at_regular_timestamps(
        VideoDecoder(PATH), seconds_between_clip_starts=0.6, num_frames_per_clip=2
    )
    assert indices_of(clips) == [[0, 1], [15, 16], [30, 31], [45, 46]]


@pytest.mark.parametrize(
    ("sampler", "arguments"),
    [
        (samplers.clips_at_random_indices, {"sampling_range_start": 20, "sampling_range_end": -25}),
        (samplers.clips_at_random_timestamps, {"sampling_range_start": 10.8, "sampling_range_end": 11.0}),
    ],
)
def test_random_clips_cover_their_range_and_follow_the_seed(sampler, arguments):
    def draw(seed):
        torch.manual_seed(seed)
        return indices_of(sampler(VideoDecoder(PATH), num_clips=40, num_frames_per_clip=2, **arguments))

    assert {tuple(clip) for clip in draw(1)} == {(start, start + 1) for start in range(20, 25)}
    assert draw(1) == draw(1) != draw(2)


@pytest.mark.parametrize(
    ("sampler", "arguments"),
    [
        (samplers.clips_at_regular_indices, {"sampling_range_start": 47, "sampling_range_end": 48}),
        (
            samplers.clips_at_regular_timestamps,
            {"seconds_between_clip_starts": 1, "sampling_range_start": 11.89, "sampling_range_end": 12},
        ),
    ],
)
def test_policies(sampler, arguments):
    def clip(policy):
        return indices_of(sampler(VideoDecoder(PATH), num_frames_per_clip=5, policy=policy, **arguments))

    assert clip("repeat_last") == [[47, 48, 49, 49, 49]]
    assert clip("wrap") == [[47, 48, 49, 47, 48]]
    with pytest.raises(ValueError, match="past the video's end"):
        clip("error")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_clips": 0}, "num_clips must be positive"),
        ({"seconds_between_frames": float("nan")}, "seconds_between_frames must be positive"),
        ({"policy": "pad"}, "policy must be"),
        ({"sampling_range_start": 0}, "plays from 10 s to 12 s"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        samplers.clips_at_random_timestamps(VideoDecoder(PATH), **arguments)
