"""Pixel and channel shuffles. Each is one copy between two views."""

from torch_ocl.kernels.copy import copy
from torch_ocl.plan import Builder, View, planner, require


@planner("pixel_shuffle")
def pixel_shuffle(p: Builder, self: View, factor: int) -> View:
    require(self.ndim >= 3 and factor > 0 and self.sizes[-3] % factor**2 == 0, "the channels do not divide")
    *batch, channels, height, width = self.sizes
    out = p.empty((*batch, channels // factor**2, height * factor, width * factor), self.dtype, self.suggested_order)
    copy(p, *_matching_views(out, self, factor))
    return out


@planner("pixel_unshuffle")
def pixel_unshuffle(p: Builder, self: View, factor: int) -> View:
    require(self.ndim >= 3 and factor > 0, "expected images and a positive factor")
    *batch, channels, height, width = self.sizes
    require(height % factor == width % factor == 0, "the height and width do not divide")
    out = p.empty((*batch, channels * factor**2, height // factor, width // factor), self.dtype, self.suggested_order)
    fine, coarse = _matching_views(self, out, factor)
    copy(p, coarse, fine)
    return out


@planner("channel_shuffle")
def channel_shuffle(p: Builder, self: View, groups: int) -> View:
    require(self.ndim > 2 and groups > 0 and self.sizes[1] % groups == 0, "the channels do not divide")
    batch, channels, *plane = self.sizes
    out = p.empty(self.sizes, self.dtype, self.suggested_order)
    grouped = self.view((batch, groups, channels // groups, *plane)).transpose(1, 2)
    copy(p, out.view(grouped.sizes), grouped)
    return out


def _matching_views(fine: View, coarse: View, factor: int) -> tuple[View, View]:
    """Both as [..., channels, height, factor, width, factor], in the coarse image's height and width."""
    planes, (height, width) = fine.sizes[:-2], coarse.sizes[-2:]
    blocks = coarse.view((*planes, factor, factor, height, width)).movedim(-3, -1).transpose(-4, -3)
    return fine.view(blocks.sizes), blocks
