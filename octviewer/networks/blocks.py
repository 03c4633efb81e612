"""Building blocks.

Every block keeps one alignment: position i of a stride-s map is centered on input pixel s·i. Padded
strided convolutions preserve it. Ordinary resizing does not, so use `resample_to_stride`.
"""

from typing import Any, Literal

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional


def build_conv_block(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.GELU(),
    )


def create_timm_backbone(
    name: str, count: int, *, pretrained: bool
) -> tuple[nn.Module, list[int], list[int]]:
    """A timm model that returns its last `count` maps, with their channels and strides."""
    model = timm.create_model(
        name, pretrained, features_only=True, in_chans=1, out_indices=tuple(range(-count, 0))
    )
    stages: Any = model.feature_info
    return model, stages.channels(), stages.reduction()


def resample_to_stride(feature_map: Tensor, stride: int, new_stride: int) -> Tensor:
    """Resample a map to another power-of-two stride without shifting it."""
    while stride < new_stride:
        feature_map = functional.avg_pool2d(feature_map, 3, 2, 1, count_include_pad=False)
        stride *= 2
    if stride == new_stride:
        return feature_map
    rows, columns = (side * (stride // new_stride) for side in feature_map.shape[2:])
    padded = functional.pad(feature_map, (0, 1, 0, 1), mode="replicate")
    finer = functional.interpolate(
        padded, (rows + 1, columns + 1), mode="bilinear", align_corners=True
    )
    return finer[..., :rows, :columns]


def build_bottleneck_gate(
    in_channels: int, out_channels: int, reduction: int = 4, activation: type[nn.Module] = nn.GELU
) -> nn.Sequential:
    """σ(W₂ activation(W₁ x)) at every position."""
    hidden = max(in_channels // reduction, 2)
    return nn.Sequential(
        nn.Conv2d(in_channels, hidden, 1),
        activation(),
        nn.Conv2d(hidden, out_channels, 1),
        nn.Sigmoid(),
    )


class ChannelAttention(nn.Module):
    """Squeeze and excitation (Hu et al., 2018)."""

    def __init__(
        self, width: int, reduction: int = 4, activation: type[nn.Module] = nn.GELU
    ) -> None:
        super().__init__()
        self.gate = build_bottleneck_gate(width, width, reduction, activation)

    def weights(self, feature_map: Tensor) -> Tensor:
        return self.gate(feature_map.mean((2, 3), keepdim=True))

    def forward(self, feature_map: Tensor) -> Tensor:
        return feature_map * self.weights(feature_map)


class SpatialAttention(nn.Module):
    """One gate per position, from the mean and maximum over channels (Woo et al., 2018)."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, feature_map: Tensor) -> Tensor:
        summary = torch.cat(
            [feature_map.mean(1, keepdim=True), feature_map.amax(1, keepdim=True)], 1
        )
        return feature_map * self.conv(summary).sigmoid()


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.body = nn.Sequential(
            build_conv_block(in_channels, out_channels, stride=stride),
            build_conv_block(out_channels, out_channels)[:2],
        )
        unchanged = in_channels == out_channels and stride == 1
        self.skip = (
            nn.Identity()
            if unchanged
            else build_conv_block(in_channels, out_channels, 1, stride)[:2]
        )

    def forward(self, feature_map: Tensor) -> Tensor:
        return functional.gelu(self.body(feature_map) + self.skip(feature_map))


class AxialAttention(nn.Module):
    """Adds self-attention within each row (`width`) or within each A-scan (`depth`)."""

    def __init__(self, width: int, heads: int, along: Literal["width", "depth"]) -> None:
        super().__init__()
        self.heads = heads
        self.along = along
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.merge = nn.Linear(width, width)
        # Starting close to the identity keeps evidence at its own position, for the heatmap.
        nn.init.normal_(self.merge.weight, std=0.002)

    def forward(self, feature_map: Tensor) -> Tensor:
        lines = feature_map.permute((0, 2, 3, 1) if self.along == "width" else (0, 3, 2, 1))
        _, line_count, length, width = lines.shape
        projected = self.project(lines).reshape(-1, length, 3, self.heads, width // self.heads)
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind()
        # For sequences of a few dozen positions, this is faster than the fused kernels on a CPU.
        attended = (query @ key.mT * (width // self.heads) ** -0.5).softmax(-1) @ value
        update = self.merge(attended.transpose(1, 2).reshape(-1, line_count, length, width))
        return feature_map + update.permute((0, 3, 1, 2) if self.along == "width" else (0, 3, 2, 1))


class AxialTransformerLayer(nn.Module):
    """LN(F + attention), then LN(Z + FFN(Z)): equations 16 to 20 of PhysioSpeck-Net."""

    def __init__(self, width: int, heads: int, along: Literal["width", "depth"]) -> None:
        super().__init__()
        self.attention = AxialAttention(width, heads, along)
        self.attention_norm = nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.feed_forward_norm = nn.LayerNorm(width)

    def forward(self, feature_map: Tensor) -> Tensor:
        tokens = self.attention_norm(self.attention(feature_map).permute(0, 2, 3, 1))
        return self.feed_forward_norm(tokens + self.feed_forward(tokens)).permute(0, 3, 1, 2)


class LesionGate(nn.Module):
    """Weights each position by the evidence of disease in its own receptive field.

    Global context spreads the prediction over the feature map, so without this gate a heatmap
    covers the whole retina. With it, the prediction is pooled from the lesions.
    """

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        logits = nn.Conv2d(width, class_count, 1)
        logits.bias = nn.Parameter(torch.full((class_count,), -3.0))
        self.evidence = nn.Sequential(build_conv_block(width, width, 1), logits)

    def forward(self, feature_map: Tensor, local: Tensor) -> tuple[Tensor, Tensor]:
        # The top row is always vitreous. Unmasked, it collects the evidence for membranes.
        evidence = functional.pad(self.evidence(local).float()[:, :, 1:], (0, 0, 1, 0), value=-20)
        weights = functional.softplus(evidence.logsumexp(1, keepdim=True)) + 0.02
        return feature_map * (weights / weights.mean((2, 3), keepdim=True)), evidence
