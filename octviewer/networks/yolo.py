"""The YOLO11n classifier's backbone, built from its published layer table.

Attributes have the names that YOLO11 weight files use, so that a user's own file loads.
"""

import torch
from torch import Tensor, nn

CHANNELS = [64, 128, 256]
STRIDES = [4, 8, 32]
"""Of the maps that the backbone returns."""
_GRAY_MEAN, _GRAY_STD = 0.449, 0.226
_RGB_MEAN, _RGB_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Conv(nn.Sequential):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        *,
        linear: bool = False,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel, stride, kernel // 2, 1, groups, bias=False
        )
        self.bn = nn.BatchNorm2d(out_channels)
        self.act = nn.Identity() if linear else nn.SiLU()


class Bottleneck(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.cv1, self.cv2 = Conv(width, hidden, 3), Conv(hidden, width, 3)

    def forward(self, feature_map: Tensor) -> Tensor:
        return feature_map + self.cv2(self.cv1(feature_map))


class C3k(nn.Module):
    """Two bottlenecks on half of the width, beside a bypass."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.cv1, self.cv2, self.cv3 = Conv(width, half), Conv(width, half), Conv(width, width)
        self.m = nn.Sequential(Bottleneck(half, half), Bottleneck(half, half))

    def forward(self, feature_map: Tensor) -> Tensor:
        return self.cv3(torch.cat([self.m(self.cv1(feature_map)), self.cv2(feature_map)], 1))


class C3k2(nn.Module):
    """Splits the channels in two, refines one part, and merges all three."""

    def __init__(self, in_channels: int, out_channels: int, *, deep: bool) -> None:
        super().__init__()
        part = out_channels // (2 if deep else 4)
        self.cv1, self.cv2 = Conv(in_channels, 2 * part), Conv(3 * part, out_channels)
        self.m = nn.Sequential(C3k(part) if deep else Bottleneck(part, part // 2))

    def forward(self, feature_map: Tensor) -> Tensor:
        parts = self.cv1(feature_map)
        return self.cv2(torch.cat([parts, self.m(parts.chunk(2, 1)[1])], 1))


class PositionAttention(nn.Module):
    """Self-attention over all positions. A depthwise convolution of the values gives position."""

    _KEY, _VALUE = 32, 64

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = Conv(width, 2 * width, linear=True)
        self.proj = Conv(width, width, linear=True)
        self.pe = Conv(width, width, 3, groups=width, linear=True)

    def forward(self, feature_map: Tensor) -> Tensor:
        sizes = [self._KEY, self._KEY, self._VALUE]
        heads = self.qkv(feature_map).flatten(2).unflatten(1, (-1, sum(sizes)))
        query, key, value = heads.split(sizes, 2)
        attended = value @ (query.mT @ key * self._KEY**-0.5).softmax(-1).mT
        return self.proj(
            attended.reshape(feature_map.shape) + self.pe(value.reshape(feature_map.shape))
        )


class AttentionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attn = PositionAttention(width)
        self.ffn = nn.Sequential(Conv(width, 2 * width), Conv(2 * width, width, linear=True))

    def forward(self, feature_map: Tensor) -> Tensor:
        feature_map = feature_map + self.attn(feature_map)
        return feature_map + self.ffn(feature_map)


class C2PSA(nn.Module):
    """Attention on half of the channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cv1, self.cv2 = Conv(width, width), Conv(width, width)
        self.m = nn.Sequential(AttentionBlock(width // 2))

    def forward(self, feature_map: Tensor) -> Tensor:
        bypass, refined = self.cv1(feature_map).chunk(2, 1)
        return self.cv2(torch.cat([bypass, self.m(refined)], 1))


class YoloBackbone(nn.Module):
    """Layers 0 to 8, which fusion reads, and the classifier's layer 9 if `with_attention`."""

    mean: Tensor
    std: Tensor

    def __init__(self, *, with_attention: bool) -> None:
        super().__init__()
        self.model = nn.Sequential(
            Conv(3, 16, 3, 2),
            Conv(16, 32, 3, 2),
            C3k2(32, 64, deep=False),
            Conv(64, 64, 3, 2),
            C3k2(64, 128, deep=False),
            Conv(128, 128, 3, 2),
            C3k2(128, 128, deep=True),
            Conv(128, 256, 3, 2),
            C3k2(256, 256, deep=True),
            *([C2PSA(256)] if with_attention else []),
        )
        for name, rgb in (("mean", _RGB_MEAN), ("std", _RGB_STD)):
            self.register_buffer(name, torch.tensor(rgb)[:, None, None], persistent=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Grayscale images with ImageNet's mean normalization are expanded to RGB."""
        fine = self.model[:3]((images * _GRAY_STD + _GRAY_MEAN - self.mean) / self.std)
        middle = self.model[3:5](fine)
        return [fine, middle, self.model[5:](middle)]
