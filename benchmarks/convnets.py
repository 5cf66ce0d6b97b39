"""Two convolutional networks in plain PyTorch, with the operators that their usual exports have."""

from __future__ import annotations

import torch
from torch import Tensor, nn


def _conv(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1, activation: type[nn.Module] = nn.SiLU
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class C2f(nn.Module):
    """YOLOv8's block: half of the channels pass a bottleneck, and both halves are joined with its result."""

    def __init__(self, inputs: int, outputs: int, residual: bool) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first, self.last = _conv(inputs, outputs), _conv(3 * half, outputs)
        self.bottleneck = nn.Sequential(_conv(half, half, 3), _conv(half, half, 3))

    def forward(self, x: Tensor) -> Tensor:
        kept, passed = self.first(x).split(self.first[0].out_channels // 2, 1)
        result = self.bottleneck(passed)
        return self.last(torch.cat([kept, passed, passed + result if self.residual else result], 1))


class PoolingPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.last = _conv(channels, channels // 2), _conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.first(x)]
        for _ in range(3):
            levels.append(nn.functional.max_pool2d(levels[-1], 5, 1, 2))
        return self.last(torch.cat(levels, 1))


class DetectionHead(nn.Module):
    """Gives [batch, 4 + classes, anchors]: each box's center and size in pixels, then its scores from 0 to 1."""

    BINS = 16  # The distance to each side of a box is the mean of a distribution over these.

    def __init__(self, channels: list[int], image_size: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.boxes = nn.ModuleList(nn.Sequential(_conv(c, 32, 3), nn.Conv2d(32, 4 * self.BINS, 1)) for c in channels)
        self.scores = nn.ModuleList(nn.Sequential(_conv(c, 32, 3), nn.Conv2d(32, classes, 1)) for c in channels)
        for box, score in zip(self.boxes, self.scores, strict=True):
            nn.init.normal_(box[1].weight, std=0.3)
            nn.init.normal_(score[1].weight, std=0.2)
            nn.init.normal_(score[1].bias, -2, 0.3)  # Most anchors see nothing.
        self.mean = nn.Conv2d(self.BINS, 1, 1, bias=False)
        self.mean.weight.data = torch.arange(float(self.BINS)).view(1, -1, 1, 1)
        cells = [(x, y, s) for s in (8, 16, 32) for y in range(image_size // s) for x in range(image_size // s)]
        grid = torch.tensor(cells, dtype=torch.float32).T[None].contiguous()
        self.anchors, self.strides = grid[:, :2] + 0.5, grid[:, 2:]

    def forward(self, *levels: Tensor) -> Tensor:
        batch, sides = levels[0].shape[0], 4 * self.BINS
        maps = [torch.cat([box(x), score(x)], 1) for x, box, score in zip(levels, self.boxes, self.scores, strict=True)]
        joined = torch.cat([x.view(batch, sides + self.classes, -1) for x in maps], 2)
        bins, logits = joined.split([sides, self.classes], 1)
        distances = self.mean(bins.view(batch, 4, self.BINS, -1).transpose(1, 2).softmax(1)).view(batch, 4, -1)
        before, after = distances.chunk(2, 1)
        low, high = self.anchors - before, self.anchors + after
        boxes = torch.cat([(low + high) / 2, high - low], 1) * self.strides
        return torch.cat([boxes, logits.sigmoid()], 1)


class Detector(nn.Module):
    """Like YOLOv8, at half the width of its smallest size."""

    def __init__(self, image_size: int, classes: int = 20) -> None:
        super().__init__()
        self.to8 = nn.Sequential(
            _conv(3, 8, 3, 2), _conv(8, 16, 3, 2), C2f(16, 16, True), _conv(16, 32, 3, 2), C2f(32, 32, True)
        )
        self.to16 = nn.Sequential(_conv(32, 64, 3, 2), C2f(64, 64, True))
        self.to32 = nn.Sequential(_conv(64, 128, 3, 2), C2f(128, 128, True), PoolingPyramid(128))
        self.upsample = nn.Upsample(scale_factor=2)
        self.up16, self.up8 = C2f(192, 64, False), C2f(96, 32, False)
        self.shrink8, self.down16 = _conv(32, 32, 3, 2), C2f(96, 64, False)
        self.shrink16, self.down32 = _conv(64, 64, 3, 2), C2f(192, 128, False)
        self.head = DetectionHead([32, 64, 128], image_size, classes)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        x8 = self.to8(images)
        x16 = self.to16(x8)
        x32 = self.to32(x16)
        x16 = self.up16(torch.cat([self.upsample(x32), x16], 1))
        x8 = self.up8(torch.cat([self.upsample(x16), x8], 1))
        x16 = self.down16(torch.cat([self.shrink8(x8), x16], 1))
        x32 = self.down32(torch.cat([self.shrink16(x16), x32], 1))
        return {"detections": self.head(x8, x16, x32)}


class SqueezeExcitation(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        squeeze, excite = nn.Conv2d(channels, channels // 4, 1), nn.Conv2d(channels // 4, channels, 1)
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), squeeze, nn.ReLU(), excite, nn.Hardsigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return self.gate(x) * x


class InvertedResidual(nn.Module):
    def __init__(
        self, inputs: int, wide: int, outputs: int, size: int, stride: int, gated: bool, activation: type[nn.Module]
    ) -> None:
        super().__init__()
        self.residual = stride == 1 and inputs == outputs
        self.branch = nn.Sequential(
            _conv(inputs, wide, activation=activation) if wide != inputs else nn.Identity(),
            _conv(wide, wide, size, stride, wide, activation),
            SqueezeExcitation(wide) if gated else nn.Identity(),
            _conv(wide, outputs, activation=nn.Identity),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x) if self.residual else self.branch(x)


class MobileNetV3(nn.Module):
    """The small one, without three of its repeated blocks."""

    def __init__(self, classes: int = 100) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            _conv(3, 16, 3, 2, activation=nn.Hardswish),
            InvertedResidual(16, 16, 16, 3, 2, True, nn.ReLU),
            InvertedResidual(16, 72, 24, 3, 2, False, nn.ReLU),
            InvertedResidual(24, 88, 24, 3, 1, False, nn.ReLU),
            InvertedResidual(24, 96, 40, 5, 2, True, nn.Hardswish),
            InvertedResidual(40, 240, 40, 5, 1, True, nn.Hardswish),
            InvertedResidual(40, 120, 48, 5, 1, True, nn.Hardswish),
            InvertedResidual(48, 288, 96, 5, 2, True, nn.Hardswish),
            InvertedResidual(96, 576, 96, 5, 1, True, nn.Hardswish),
            _conv(96, 576, activation=nn.Hardswish),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(576, 1024),
            nn.Hardswish(),
            nn.Linear(1024, classes),
        )

    def forward(self, pixel_values: Tensor) -> dict[str, Tensor]:
        return {"logits": self.layers(pixel_values)}
