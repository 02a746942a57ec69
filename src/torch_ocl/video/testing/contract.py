"""What the decoder, and its users, expect of any interface."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, ClassVar

import av
import pytest
import torch

from torch_ocl.video import registry
from torch_ocl.video.decoder import VideoDecoder
from torch_ocl.video.interface import DeviceInterface
from torch_ocl.video.options import CropStep, Orientation, OutputOptions, ResizeStep, Step
from torch_ocl.video.testing.reference import MATRICES, Sample, error_in_levels, psnr, random_frame
from torch_ocl.video.testing.synthetic import encode
from torch_ocl.video.transforms import CenterCrop, Resize

SIZE = (38, 70)


@cache
def _clip() -> bytes:
    # Hardware decoders have a least size.
    if "libx264" in av.codecs_available:
        return encode("libx264", size=(144, 176), options={"bf": "2"})
    return encode("mpeg4", size=(144, 176), options={"bf": "2"})


class InterfaceContract:
    device: ClassVar[str]
    backend: ClassVar[str]
    tolerance: ClassVar[float] = 1.0
    """The largest error allowed in uint8 output, in levels, against a float64 reference."""

    @pytest.fixture(autouse=True)
    def _skip_where_unavailable(self) -> None:
        if reason := self.interface_type().unavailable_reason(torch.device(self.device)):
            pytest.skip(reason)

    def interface_type(self) -> type[DeviceInterface]:
        return registry.find_interface(torch.device(self.device).type, self.backend)

    def decoder(self, **arguments: Any) -> VideoDecoder:
        return VideoDecoder(_clip(), device=self.device, backend=self.backend, **arguments)

    def check(self, options: OutputOptions, *samples: Sample) -> None:
        """Convert the samples into one batch, last first, and compare each with the reference."""
        interface = self.interface_type()(torch.device(self.device), options)
        batch = interface.allocate(len(samples))
        assert batch.shape == (len(samples), *options.size, 3)
        assert (batch.dtype, batch.device.type) == (options.dtype, torch.device(self.device).type)
        with ThreadPoolExecutor(2) as threads:
            surfaces = list(threads.map(interface.prepare, [sample.frame for sample in samples]))
        for slot in reversed(range(len(samples))):
            interface.convert(surfaces.pop(), batch[slot])
        # A tenth of a level still tells 10-bit samples apart.
        tolerance = self.tolerance if options.dtype == torch.uint8 else 0.1
        for converted, sample in zip(batch.cpu(), samples, strict=True):
            assert error_in_levels(converted, sample.rgb, options) <= tolerance

    @pytest.mark.parametrize("format", ["yuv420p", "yuv422p", "yuv444p", "nv12", "p010le", "yuv420p12le", "bgra"])
    def test_pixel_format(self, format: str) -> None:
        self.check(OutputOptions(SIZE), random_frame(format, SIZE))

    @pytest.mark.parametrize("full_range", [False, True])
    @pytest.mark.parametrize("matrix", MATRICES)
    def test_colour_matrix_and_range(self, matrix: str, full_range: bool) -> None:
        self.check(OutputOptions(SIZE), random_frame("yuv420p", SIZE, matrix, full_range))

    @pytest.mark.parametrize("size", [(1, 1), (5, 3), (33, 47)])
    def test_odd_size(self, size: tuple[int, int]) -> None:
        self.check(OutputOptions(size), random_frame("yuv420p", size))

    @pytest.mark.parametrize("flip_columns", [False, True])
    @pytest.mark.parametrize("flip_rows", [False, True])
    @pytest.mark.parametrize("transpose", [False, True])
    def test_orientation_comes_before_the_steps(self, transpose: bool, flip_rows: bool, flip_columns: bool) -> None:
        orientation = Orientation(transpose, flip_rows, flip_columns)
        crop = CropStep(3, 1, (20, 33))
        for steps in ((), (crop,), (crop, ResizeStep((9, 14)))):
            self.check(OutputOptions(orientation.turn(SIZE), orientation, steps), random_frame("yuv420p", SIZE))

    @pytest.mark.parametrize(
        "steps",
        [
            (ResizeStep((11, 13)),),
            (ResizeStep((90, 151)),),
            (ResizeStep((1, 1)),),
            (ResizeStep((24, 44)), CropStep(2, 10, (20, 24))),
            (CropStep(1, 3, (35, 60)), ResizeStep((50, 30)), CropStep(7, 0, (21, 29)), ResizeStep((8, 40))),
        ],
        ids=["shrink", "enlarge", "one-pixel", "resize-crop", "chain"],
    )
    def test_steps(self, steps: tuple[Step, ...]) -> None:
        self.check(OutputOptions(SIZE, steps=steps), random_frame("yuv420p", SIZE))

    def test_float32_keeps_depth_and_normalises(self) -> None:
        options = OutputOptions(
            SIZE, steps=(ResizeStep((30, 50)),), dtype=torch.float32, mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4)
        )
        self.check(options, random_frame("yuv420p10le", SIZE))

    def test_frames_of_one_batch_may_differ_in_size_and_colour(self) -> None:
        samples = [random_frame("yuv420p", SIZE), random_frame("yuv420p", (60, 90), "bt601", True, seed=1)]
        self.check(OutputOptions(SIZE), *samples, random_frame("yuv420p", SIZE, seed=2))

    def test_any_other_pixel_format(self) -> None:
        frame, rgb = random_frame("bgra", SIZE)
        self.check(OutputOptions(SIZE), Sample(frame.reformat(format="bgr24"), rgb))

    @pytest.mark.parametrize("transforms", [[], [Resize(60), CenterCrop(56)]], ids=["whole", "resized"])
    def test_decoded_frames_agree_with_the_cpu(self, transforms: list[Any]) -> None:
        decoder = self.decoder(transforms=transforms)
        expected = VideoDecoder(_clip(), device="cpu", backend="software", transforms=transforms)[:]
        assert min(map(psnr, decoder[:].cpu(), expected)) >= 40
        assert not decoder.cpu_fallback
        assert decoder.route

    def test_order_of_access_and_threads_change_nothing(self) -> None:
        sequential = self.decoder(num_decoders=1)[:].cpu()
        indices = [29, 3, 17, 3, 0, 21, 11]
        decoder = self.decoder(num_decoders=3)
        earlier = decoder.get_frames_at(indices).data
        for index in indices:
            assert torch.equal(decoder[index].cpu(), sequential[index])
        assert torch.equal(earlier.cpu(), sequential[indices])

    def test_empty_batch(self) -> None:
        assert self.decoder()[5:5].shape == (0, 3, 144, 176)
