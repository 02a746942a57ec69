"""A video back end in ordinary torch ops, so it suits any device that torch has."""

import av
import numpy as np
import torch

from torch_ocl.video import CropStep, DeviceInterface, Surface, surface_of


class TorchOpsInterface(DeviceInterface):
    def prepare(self, frame: av.VideoFrame) -> Surface:
        return surface_of(frame)

    def convert(self, surface: Surface, out: torch.Tensor) -> None:
        options = self.options
        picture = self._to_rgb(surface)
        if options.orientation.transpose:
            picture = picture.mT
        if options.orientation.flip_rows:
            picture = picture.flip(1)
        if options.orientation.flip_columns:
            picture = picture.flip(2)
        for step in options.steps_for(surface.layout.size):
            if isinstance(step, CropStep):
                picture = picture.narrow(1, step.top, step.size[0]).narrow(2, step.left, step.size[1])
            else:
                picture = torch.nn.functional.interpolate(picture[None], step.size, mode="bilinear", antialias=True)[0]
        picture = picture.permute(1, 2, 0)
        if options.dtype == torch.uint8:
            out.copy_((255 * picture).round())
        else:
            out.copy_((picture - picture.new_tensor(options.mean)) / picture.new_tensor(options.std))

    def describe(self) -> str:
        return "decoded in software; the planes are copied from host memory and converted by torch ops"

    def _to_rgb(self, surface: Surface) -> torch.Tensor:
        """(3, height, width) in 0..1."""
        layout = surface.layout
        first, *chroma = (torch.from_numpy(plane.astype(np.float32)).to(self.device) for plane in surface.channels())
        rows = torch.arange(layout.size[0], device=self.device) >> layout.format.shift_y
        columns = torch.arange(layout.size[1], device=self.device) >> layout.format.shift_x
        samples = torch.stack([first, *(plane[rows][:, columns] for plane in chroma), torch.ones_like(first)])
        return torch.tensordot(first.new_tensor(layout.colour_matrix()), samples, dims=1).clamp(0, 1)
