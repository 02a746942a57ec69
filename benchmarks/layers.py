"""The distinct convolutions of well-known networks, at their usual input sizes."""

from typing import NamedTuple


class Layer(NamedTuple):
    channels: int
    filters: int
    size: tuple[int, ...]
    taps: tuple[int, ...]
    stride: int = 1
    padding: tuple[int, ...] = (0,)
    groups: int = 1
    dilation: int = 1
    transposed: bool = False
    share: float = 1  # of the benchmark's batch, for networks that train on fewer, larger inputs

    def __str__(self) -> str:
        size, taps = ("x".join(map(str, sizes)) for sizes in (self.size, self.taps))
        notes = {"s": self.stride, "g": self.groups, "d": self.dilation}
        extras = "".join(f" {name}{value}" for name, value in notes.items() if value > 1) + " T" * self.transposed
        return f"{self.channels}>{self.filters} {size} k{taps}{extras}"


def square(channels: int, filters: int, side: int, taps: int, stride: int = 1, **rest) -> Layer:
    padding = rest.pop("padding", rest.get("dilation", 1) * (taps // 2) * (taps % 2))
    return Layer(channels, filters, (side, side), (taps, taps), stride, (padding,), **rest)


def depthwise(channels: int, side: int, taps: int, stride: int = 1) -> Layer:
    return square(channels, channels, side, taps, stride, groups=channels)


def resnet50() -> list[Layer]:
    """All 53, in order and with repeats."""
    layers, channels, side = [square(3, 64, 224, 7, 2)], 64, 56
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        layers.append(square(channels, 4 * width, side, 1, first_stride))
        for stride in [first_stride] + [1] * (blocks - 1):
            layers += [square(channels, width, side, 1), square(width, width, side, 3, stride)]
            channels, side = 4 * width, side // stride
            layers.append(square(width, channels, side, 1))
    return layers


NETWORKS = {
    "ResNet-50": resnet50(),
    "ResNet-18": [
        square(width, 2 * width, side, taps, 2) for width, side in ((64, 56), (128, 28), (256, 14)) for taps in (3, 1)
    ],
    "VGG-16": [
        square(*sizes, 3, share=0.25)
        for sizes in (
            *((3, 64, 224), (64, 64, 224), (64, 128, 112), (128, 128, 112), (128, 256, 56)),
            *((256, 256, 56), (256, 512, 28), (512, 512, 28), (512, 512, 14)),
        )
    ],
    "AlexNet": [square(3, 64, 224, 11, 4, padding=2), square(64, 192, 27, 5), square(192, 384, 13, 3)],
    "Inception-v3": [
        square(80, 192, 73, 3, padding=0),
        square(48, 64, 35, 5),
        square(64, 96, 35, 3),
        square(768, 192, 17, 1),
        Layer(160, 160, (17, 17), (1, 7), padding=(0, 3)),
        Layer(160, 192, (17, 17), (7, 1), padding=(3, 0)),
        square(448, 384, 8, 3),
    ],
    "MobileNetV3": [
        square(3, 16, 224, 3, 2),
        *(depthwise(*sizes) for sizes in ((16, 112, 3), (64, 112, 3, 2), (72, 56, 3), (72, 56, 5, 2), (120, 28, 5))),
        *(depthwise(*sizes) for sizes in ((240, 28, 3, 2), (480, 14, 3), (672, 14, 5, 2), (960, 7, 5))),
        *(square(*sizes, 1) for sizes in ((16, 64, 112), (24, 72, 56), (120, 40, 28), (112, 672, 14), (960, 160, 7))),
    ],
    "ConvNeXt-T": [
        square(3, 96, 224, 4, 4),
        *(depthwise(96 << stage, 56 >> stage, 7) for stage in range(4)),
        *(square(96 << stage, 192 << stage, 56 >> stage, 2, 2) for stage in range(3)),
    ],
    "ResNeXt-50": [square(128, 128, 56, 3, groups=32), square(512, 512, 14, 3, groups=32)],
    "DenseNet-121": [square(128, 32, 56, 3), square(128, 32, 14, 3), square(480, 128, 28, 1), square(992, 128, 7, 1)],
    "ViT-B/16": [square(3, 768, 224, 16, 16)],
    "DeepLabv3": [
        square(512, 512, 65, 3, dilation=4, share=1 / 16),
        square(2048, 256, 33, 3, dilation=12, share=1 / 8),
    ],
    "YOLOv3": [square(32, 64, 416, 3, 2, share=1 / 8), square(256, 512, 26, 3, share=1 / 4), square(1024, 255, 13, 1)],
    "Stable Diffusion": [square(320 << level, 320 << level, 64 >> level, 3, share=1 / 16) for level in range(3)],
    "U-Net": [square(1024, 512, 28, 2, 2, transposed=True, share=1 / 8)],
    "DCGAN": [square(512 >> level, 256 >> level, 4 << level, 4, 2, padding=1, transposed=True) for level in range(2)],
    "Whisper": [
        Layer(80, 512, (3000,), (3,), 1, (1,), share=1 / 4),
        Layer(512, 512, (3000,), (3,), 2, (1,), share=1 / 4),
    ],
    "R3D-18": [
        Layer(64, 64, (16, 56, 56), (3, 3, 3), 1, (1,), share=1 / 16),
        Layer(128, 256, (8, 28, 28), (3, 3, 3), 2, (1,), share=1 / 16),
    ],
}

LAYERS = {layer: network for network, layers in reversed(NETWORKS.items()) for layer in layers}
