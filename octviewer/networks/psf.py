"""PSF-Net: YOLO11n, Progressive Spatial Fusion, dual attention and a deeper head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from octviewer.networks.base import AuxiliaryHeads, Head, Network, NetworkOutputs
from octviewer.networks.blocks import (
    ChannelAttention,
    LesionGate,
    SpatialAttention,
    create_timm_backbone,
    resample_to_stride,
)
from octviewer.networks.settings import PsfSettings
from octviewer.networks.yolo import CHANNELS, STRIDES, Conv, YoloBackbone

_PLAIN_HEAD_WIDTH = 1280


class LearnedUpsampling(nn.ConvTranspose2d):
    """A transposed convolution of kernel 2·factor that starts as linear interpolation.

    The paper's padding trims both ends equally, which would shift the map against the finer ones.
    """

    def __init__(self, width: int, factor: int) -> None:
        super().__init__(width, width, 2 * factor, factor)
        triangle = 1 - (torch.arange(2 * factor) / factor - 1).abs()
        self.weight = nn.Parameter(
            torch.eye(width)[..., None, None] * torch.outer(triangle, triangle)
        )

    def forward(self, feature_map: Tensor) -> Tensor:  # type: ignore[override]
        factor = self.stride[0]
        return super().forward(feature_map)[..., factor:, factor:]


class ProgressiveFusion(nn.Module):
    """Section 3.2.1: align three maps' channels, bring them to the finest grid, concatenate."""

    def __init__(self, channels: Sequence[int], strides: Sequence[int], width: int) -> None:
        super().__init__()
        self.strides = strides
        self.laterals = nn.ModuleList(
            nn.Identity() if in_channels == width else Conv(in_channels, width)
            for in_channels in channels
        )
        self.upsamplers = nn.ModuleList(LearnedUpsampling(width, factor) for factor in (2, 4))

    def forward(self, stage_maps: Sequence[Tensor]) -> Tensor:
        fine, middle, coarse = (
            align(stage_map) for align, stage_map in zip(self.laterals, stage_maps, strict=True)
        )
        middle = resample_to_stride(
            self.upsamplers[0](middle), self.strides[1] // 2, self.strides[0]
        )
        coarse = resample_to_stride(
            self.upsamplers[1](coarse), self.strides[2] // 4, self.strides[0]
        )
        rows, columns = fine.shape[2:]
        return torch.cat(
            [feature_map[..., :rows, :columns] for feature_map in (fine, middle, coarse)], 1
        )


class PsfNet(Network):
    """With every part disabled, this is the plain YOLO11n classifier."""

    def __init__(
        self, settings: PsfSettings, class_count: int, *, pretrained: bool = False
    ) -> None:
        super().__init__()
        fused = settings.progressive_fusion
        width = settings.fusion_width
        if settings.backbone:
            stage_count = 3 if fused else 1
            self.backbone, channels, strides = create_timm_backbone(
                settings.backbone, stage_count, pretrained=pretrained
            )
        else:
            self.backbone = YoloBackbone(with_attention=not fused)
            channels, strides = CHANNELS, STRIDES
        self.fusion = ProgressiveFusion(channels, strides, width) if fused else None

        in_channels = 3 * width if fused else channels[-1]
        self.refinement = nn.Sequential()
        if settings.channel_attention:
            self.refinement.append(ChannelAttention(in_channels, reduction=16, activation=nn.ReLU))
        if fused:
            in_channels = settings.refined_width
            self.refinement.extend(
                nn.Sequential(Conv(3 * width, width, 3), Conv(width, in_channels, 3))
            )
        if settings.spatial_attention:
            self.refinement.append(SpatialAttention())
        hidden: tuple[int, ...] = (settings.head_width, settings.head_width // 2)
        if not settings.deep_head:
            self.refinement.append(Conv(in_channels, _PLAIN_HEAD_WIDTH))
            in_channels, hidden = _PLAIN_HEAD_WIDTH, ()
        self.lesion_gate = LesionGate(2 * width, class_count) if settings.lesion_gate else None
        self.head = Head(in_channels, hidden, class_count, settings.dropout, nn.SiLU)
        self.screening_head = Head(in_channels, [64], 2) if settings.screening else None
        self.auxiliary_heads = AuxiliaryHeads(in_channels, settings)

    def get_class_layers(self) -> list[nn.Module]:
        gate = [self.lesion_gate.evidence[-1]] if self.lesion_gate else []
        return [self.head.output, *gate]

    def forward(self, images: Tensor) -> NetworkOutputs:
        stage_maps = self.backbone(images)
        fused = self.fusion(stage_maps) if self.fusion else stage_maps[-1]
        feature_map = refined = self.refinement(fused)
        evidence = None
        if self.lesion_gate:
            # The coarsest third of the channels has a global receptive field, so it is excluded.
            feature_map, evidence = self.lesion_gate(refined, fused[:, : 2 * fused.shape[1] // 3])
        logits = self.head(feature_map.mean((2, 3)))
        outputs = NetworkOutputs(
            feature_map, logits, evidence=evidence, **self.auxiliary_heads(feature_map, refined)
        )
        if self.screening_head is None:
            return outputs
        quality, domain = self.screening_head(refined.mean((2, 3))).unbind(1)
        return outputs._replace(quality=quality.sigmoid(), domain_logit=domain)
