"""A small one-stage detector in YOLO's style: split residual stages, a feature pyramid, and boxes without anchors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CLASSES, BINS = 80, 16  # each side of a box is a distribution over BINS distances
STRIDES = (8, 16, 32)


def convolution(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.SiLU(inplace=True))


class Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = convolution(inputs, outputs), convolution((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(convolution(half, half, 3), convolution(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


def overlap(a: Tensor, b: Tensor) -> Tensor:
    shared = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0).prod(-1)
    areas = sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b))
    return shared / (areas - shared + 1e-7)


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 16, 3, 2), convolution(16, 32, 3, 2), Stage(32, 32))
        widths = (64, 128, 256)
        self.backbone = nn.ModuleList(nn.Sequential(convolution(w // 2, w, 3, 2), Stage(w, w, 2)) for w in widths)
        self.pooled = convolution(4 * 256, 256)
        self.finer = nn.ModuleList(Stage(3 * width, width) for width in widths[:2])
        self.heads = nn.ModuleList(
            nn.Sequential(convolution(width, 128, 3), convolution(128, 128, 3), nn.Conv2d(128, 4 * BINS + CLASSES, 1))
            for width in widths
        )

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each cell's box, class logits and centre."""
        levels = [self.stem(pictures)]
        for stage in self.backbone:
            levels.append(stage(levels[-1]))
        pools = [levels.pop()]
        for _ in range(3):
            pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
        pyramid = [self.pooled(torch.cat(pools, 1))]
        for stage in reversed(self.finer):
            pyramid.insert(0, stage(torch.cat([F.interpolate(pyramid[0], scale_factor=2), levels.pop()], 1)))

        cells = []
        for head, level, stride in zip(self.heads, pyramid, STRIDES, strict=True):
            sides, logits = head(level).flatten(2).mT.split([4 * BINS, CLASSES], -1)
            bins, rows, columns = (torch.arange(n, device=level.device).float() for n in (BINS, *level.shape[2:]))
            centres = (torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1) + 0.5) * stride
            before, after = (sides.unflatten(-1, (4, BINS)).softmax(-1) @ bins * stride).chunk(2, -1)
            cells.append((torch.cat([centres - before, centres + after], -1), logits, centres[None]))
        boxes, logits, centres = (torch.cat(parts, 1) for parts in zip(*cells, strict=True))
        return boxes, logits, centres

    def predict(self, pictures: Tensor) -> list[Tensor]:
        from torchvision.ops import batched_nms

        found = []
        for boxes, logits in zip(*self(pictures)[:2], strict=True):
            scores, classes = logits.sigmoid().max(-1)
            likely = (scores > 0.25).nonzero()[:, 0]
            likely = likely[scores[likely].argsort(descending=True)[:1000]]
            found.append(boxes[likely[batched_nms(boxes[likely], scores[likely], classes[likely], 0.45)]])
        return found

    def loss(self, pictures: Tensor, truths: Tensor, labels: Tensor) -> Tensor:
        """Each true box is given the ten cells inside it whose boxes overlap it most."""
        boxes, logits, centres = self(pictures)
        with torch.no_grad():
            truth = truths[:, :, None]
            inside = torch.cat([centres - truth[..., :2], truth[..., 2:] - centres], -1).amin(-1) > 0
            overlaps = overlap(truth, boxes[:, None]) * inside
            best = overlaps.topk(10)
            quality, owner = torch.zeros_like(overlaps).scatter_(-1, best.indices, best.values).max(1)
            wanted_boxes = truths.gather(1, owner[..., None].expand(-1, -1, 4))
            wanted_scores = F.one_hot(labels.gather(1, owner), CLASSES) * quality[..., None]
            assigned = quality > 0
        box_loss = (1 - overlap(boxes[assigned], wanted_boxes[assigned])).sum()
        class_loss = F.binary_cross_entropy_with_logits(logits, wanted_scores, reduction="sum")
        return (box_loss + class_loss) / assigned.sum().clamp(min=1)
