"""The segmentation network: a U-Net with self-attention at its coarsest scale."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_BACKBONE_STAGES = (0, 1, 2)
"""At strides 4, 8 and 16 in a ConvNeXt."""


def _create_conv_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_create_conv_block(channels, channels),
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.body(features))


class _AttentionBlock(nn.Module):
    """Sees the whole B-scan: under a lesion, Bruch's membrane is inferred from both sides."""

    def __init__(self, channels: int, head_count: int = 4) -> None:
        super().__init__()
        self.head_count = head_count
        self.position = nn.Conv2d(channels, channels, 5, padding=2, groups=channels)
        self.qkv = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, 3 * channels))
        self.projection = nn.Linear(channels, channels)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, 3 * channels),
            nn.ReLU(),
            nn.Linear(3 * channels, channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        tokens = (features + self.position(features)).flatten(2).transpose(1, 2)
        qkv = self.qkv(tokens).unflatten(2, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2])
        tokens = tokens + self.projection(attended.transpose(1, 2).flatten(2))
        tokens = tokens + self.mlp(tokens)
        return tokens.transpose(1, 2).reshape(features.shape)


class SegmentationNetwork(nn.Module):
    """Maps batch × 1 × rows × columns, with sides divisible by 32, to logits of the same size.

    `widths` are the channels at strides 2 to 32. The features of a timm ConvNeXt, `backbone`, can
    be added to the encoder's, which makes a slow but more accurate teacher.
    """

    def __init__(
        self,
        class_count: int,
        widths: Sequence[int],
        backbone: str | None = None,
        *,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        first, *middle, last = widths
        self.encoder = nn.ModuleList(
            [nn.Sequential(_create_conv_block(1, first, 2), _create_conv_block(first, first))]
        )
        self.decoder = nn.ModuleList([_create_conv_block(first, first)])
        for in_channels, channels in pairwise(widths[:-1]):
            downsample = _create_conv_block(in_channels, channels, 2)
            self.encoder.append(nn.Sequential(downsample, _ResidualBlock(channels)))
            self.decoder.append(_ResidualBlock(channels))
        self.bottleneck = nn.Sequential(
            _create_conv_block(middle[-1], last, 2), _AttentionBlock(last), _AttentionBlock(last)
        )
        self.reducers = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.head = nn.Conv2d(first, 4 * class_count, 1)
        self.backbone = None
        if backbone:
            import timm

            self.backbone = timm.create_model(
                backbone,
                pretrained=pretrained,
                in_chans=1,
                features_only=True,
                out_indices=_BACKBONE_STAGES,
            )
            self.adapters = nn.ModuleList(
                nn.Sequential(nn.Conv2d(info["num_chs"], width, 1), nn.BatchNorm2d(width))
                for info, width in zip(self.backbone.feature_info, middle, strict=False)  # type: ignore[arg-type]
            )

    def forward(self, images: Tensor) -> Tensor:
        backbone_features = self.backbone(images) if self.backbone else None
        skips = []
        features = images
        for index, stage in enumerate(self.encoder):
            features = stage(features)
            if backbone_features and index:
                features = features + self.adapters[index - 1](backbone_features[index - 1])
            skips.append(features)
        features = self.bottleneck(features)
        for index in reversed(range(len(skips))):
            reduced = self.reducers[index](features).contiguous(memory_format=torch.channels_last)
            upsampled = functional.interpolate(reduced, scale_factor=2.0)
            features = self.decoder[index](skips[index] + upsampled)
        return functional.pixel_shuffle(self.head(features), 2)
