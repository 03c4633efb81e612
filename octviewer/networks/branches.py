"""PhysioSpeck-Net's four branches: sections 4.3 to 4.6 of the paper."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from octviewer.networks.blocks import (
    AxialAttention,
    ChannelAttention,
    ResidualBlock,
    build_conv_block,
    create_timm_backbone,
    resample_to_stride,
)


def build_residual_morphology(in_channels: int, width: int, heads: int) -> nn.Sequential:
    """Three residual blocks with a stride-2 entry, then attention along each row."""
    return nn.Sequential(
        ResidualBlock(in_channels, width, stride=2),
        ResidualBlock(width, width),
        ResidualBlock(width, width),
        AxialAttention(width, heads, "width"),
    )


class BackboneMorphology(nn.Module):
    """A timm network's two deepest maps merged at `stride`, then attention along each row.

    Also returns the finer map by itself, which has a local receptive field.
    """

    def __init__(self, name: str, width: int, heads: int, stride: int, *, pretrained: bool) -> None:
        super().__init__()
        self.backbone, channels, self.stage_strides = create_timm_backbone(
            name, 2, pretrained=pretrained
        )
        self.stride = stride
        self.laterals = nn.ModuleList(
            build_conv_block(in_channels, width, 1) for in_channels in channels
        )
        self.attention = AxialAttention(width, heads, "width")

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        stage_maps = zip(self.laterals, self.backbone(images), self.stage_strides, strict=True)
        fine, coarse = (
            resample_to_stride(lateral(stage_map), stride, self.stride)
            for lateral, stage_map, stride in stage_maps
        )
        return self.attention(fine + coarse), fine


def build_sobel_filters(channels: int, size: int) -> nn.Conv2d:
    """Learnable depthwise filters that start as horizontal and vertical Sobel operators in turn."""
    smooth, slope = {3: ([1, 2, 1], [-1, 0, 1]), 5: ([1, 4, 6, 4, 1], [-1, -2, 0, 2, 1])}[size]
    horizontal = torch.outer(torch.tensor(slope), torch.tensor(smooth)).float()
    pair = torch.stack([horizontal, horizontal.T]) / horizontal.abs().sum()
    conv = nn.Conv2d(channels, channels, size, padding=size // 2, groups=channels, bias=False)
    conv.weight = nn.Parameter(pair.repeat(channels // 2, 1, 1)[:, None])
    return conv


class EdgeBranch(nn.Module):
    """Equations 7 and 8. Returns the gated features and the boundary gate's logits."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.filters = nn.ModuleList(build_sobel_filters(in_channels, size) for size in (3, 5))
        self.fuse = build_conv_block(2 * in_channels, width, 1)
        self.boundary = nn.Conv2d(2 * in_channels, 1, 1)

    def forward(self, stem: Tensor) -> tuple[Tensor, Tensor]:
        responses = torch.cat([edges(stem) for edges in self.filters], 1)
        logits = self.boundary(responses)
        return self.fuse(responses) * logits.sigmoid(), logits


class SpeckleBranch(nn.Module):
    """Equations 9 and 10. Returns the decoupled features and the speckle envelope."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.structure = nn.Sequential(
            build_conv_block(in_channels, width),
            build_conv_block(width, width),
            build_conv_block(width, width),
        )
        self.speckle = nn.Sequential(
            build_conv_block(in_channels, width, 1), nn.Conv2d(width, width, 1)
        )
        self.suppression = ChannelAttention(width)
        self.skip = nn.Conv2d(in_channels, width, 1)

    def forward(self, stem: Tensor) -> tuple[Tensor, Tensor]:
        speckle = self.speckle(stem)
        decoupled = self.structure(stem) - self.suppression(speckle) + self.skip(stem)
        return decoupled, functional.softplus(speckle.mean(1, keepdim=True))


class DepthBranch(nn.Module):
    """Equations 11 and 12. Returns the features and the logits of the profile, one per row."""

    def __init__(self, in_channels: int, width: int, heads: int, rows: int) -> None:
        super().__init__()
        self.entry = build_conv_block(in_channels, width, stride=2)
        self.embedding = nn.Parameter(0.02 * torch.randn(width, rows, 1))
        self.profile = nn.Sequential(nn.Conv2d(width, width, 1), nn.ReLU(), nn.Conv2d(width, 1, 1))
        self.attention = AxialAttention(width, heads, "depth")

    def forward(self, stem: Tensor) -> tuple[Tensor, Tensor]:
        feature_map = self.entry(stem) + self.embedding
        logits = self.profile(feature_map.mean(3, keepdim=True))
        return self.attention(feature_map * logits.sigmoid()), logits
