import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from video.support import CLIPS, sequential_decode

from torch_ocl.video import VideoDecoder
from torch_ocl.video.colour import taps
from torch_ocl.video.transforms import CenterCrop, Normalize, RandomCrop, Resize

PATH = CLIPS / "baseline.mp4"
FRAME = sequential_decode(PATH)[9]


def frame(*transforms, **arguments):
    return VideoDecoder(PATH, transforms=transforms, **arguments)[9]


def foreign(name, **attributes):
    """Stands in for one of torchvision's transforms."""
    return type(name, (), {"__module__": "torchvision.transforms.v2._geometry", **attributes})()


def test_resize_then_crop():
    resized = torch.nn.functional.interpolate(FRAME[None], (48, 64), mode="bilinear", antialias=True)[0]
    assert torch.equal(frame(Resize(48), CenterCrop((40, 20))), resized[:, 4:44, 22:42])


def test_random_crop_stays_in_one_place():
    torch.manual_seed(3)
    top, left = int(torch.randint(96 - 32 + 1, ())), int(torch.randint(128 - 32 + 1, ()))
    torch.manual_seed(3)
    frames = VideoDecoder(PATH, transforms=[RandomCrop(32)])[:]
    assert torch.equal(frames, sequential_decode(PATH)[..., top : top + 32, left : left + 32])


def test_normalisations_compose_and_make_float32():
    mean = torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)
    expected = ((frame(output_dtype=torch.float32) - mean) / 0.5 - 1) / -2
    torch.testing.assert_close(frame(Normalize(mean, 0.5), Normalize(1, -2)), expected)


def test_torchvisions_counterparts():
    theirs = frame(foreign("Resize", size=[48], antialias=True), foreign("CenterCrop", size=(40, 20)))
    assert torch.equal(theirs, frame(Resize(48), CenterCrop((40, 20))))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Resize((0, 5)), "positive whole number"),
        (lambda: CenterCrop(2.5), "positive whole number"),
        (lambda: Normalize([0, 0], 1), "one finite number or three"),
        (lambda: Normalize(0, 0), "divide by zero"),
        (lambda: frame(CenterCrop(100)), "larger than the picture, which is 96 high"),
        (lambda: frame(Normalize(0, 1), output_dtype=torch.uint8), "needs output_dtype=torch.float32"),
        (lambda: frame(torch.nn.ReLU()), "applies Resize"),
        (lambda: frame(foreign("Resize", size=[8], interpolation="bicubic")), "bilinear and antialiased"),
        (lambda: frame(foreign("RandomCrop", size=[8], padding=2)), "does not support padding"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 90), st.data())
def test_composed_taps_equal_the_steps_one_by_one(length, data):
    source = torch.from_numpy(np.random.default_rng(length).random(length))
    expected, composed = source, taps.window(length, 0, length)
    for _ in range(data.draw(st.integers(1, 4))):
        if data.draw(st.booleans()):
            size = data.draw(st.integers(1, 90))
            picture = expected.view(1, 1, 1, -1)
            expected = torch.nn.functional.interpolate(picture, (1, size), mode="bilinear", antialias=True).flatten()
            composed = composed.then(taps.resize(len(composed), size))
        else:
            start = data.draw(st.integers(0, len(expected) - 1))
            size = data.draw(st.integers(1, len(expected) - start))
            expected = expected[start : start + size]
            composed = composed.then(taps.window(len(composed), start, size))
    for filtered, stored, wanted in (
        (composed, source, expected),
        (composed.mirrored(), source.flip(0), expected.flip(0)),
    ):
        assert filtered.starts.min() >= 0
        actual = (stored.numpy()[filtered.starts[:, None] + np.arange(filtered.width)] * filtered.weights).sum(axis=1)
        torch.testing.assert_close(torch.from_numpy(actual), wanted)


def test_a_size_may_be_an_array():
    assert Resize(torch.tensor([8, 6])).size == CenterCrop(np.array([8, 6])).size == (8, 6)
