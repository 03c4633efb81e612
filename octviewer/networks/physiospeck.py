"""PhysioSpeck-Net: a stem, four branches, gated fusion, a dual-axis transformer and the heads."""

import torch
from torch import Tensor, nn

from octviewer.networks.base import AuxiliaryHeads, Head, Network, NetworkOutputs
from octviewer.networks.blocks import (
    AxialTransformerLayer,
    ChannelAttention,
    LesionGate,
    SpatialAttention,
    build_bottleneck_gate,
    build_conv_block,
    resample_to_stride,
)
from octviewer.networks.branches import (
    BackboneMorphology,
    DepthBranch,
    EdgeBranch,
    SpeckleBranch,
    build_residual_morphology,
)
from octviewer.networks.settings import PhysioSpeckSettings


class Fusion(nn.Module):
    """Equations 13 to 15, with the physics gate fed by the depth branch."""

    def __init__(self, in_channels: int, settings: PhysioSpeckSettings) -> None:
        super().__init__()
        width = settings.fusion_width
        self.project = build_conv_block(in_channels, width, 1)
        self.channel = ChannelAttention(width) if settings.channel_attention else nn.Identity()
        self.spatial = SpatialAttention() if settings.spatial_attention else nn.Identity()
        gated = settings.physics_gate and "depth" in settings.branches
        self.gate = build_bottleneck_gate(settings.physics_width, width) if gated else None
        self.norm = nn.BatchNorm2d(width)

    def forward(self, branches: dict[str, Tensor]) -> Tensor:
        feature_map = self.spatial(
            self.channel(self.project(torch.cat(list(branches.values()), 1)))
        )
        return self.norm(
            feature_map if self.gate is None else feature_map * self.gate(branches["depth"])
        )


class PhysioSpeckNet(Network):
    def __init__(
        self,
        settings: PhysioSpeckSettings,
        class_count: int,
        rows: int,
        *,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.settings = settings
        stem = settings.stem_width
        physics_width = settings.physics_width
        fusion_width = settings.fusion_width
        heads = settings.attention_heads
        hidden = [settings.head_width]
        self.stem = nn.Sequential(
            build_conv_block(1, stem, stride=2),
            build_conv_block(stem, stem, stride=settings.stem_stride // 2),
            nn.Conv2d(stem, stem, 3, padding=1, groups=stem, bias=False),
            build_conv_block(stem, stem, 1),
        )
        self.strides = settings.get_layer_strides()
        self.branches = nn.ModuleDict()
        for name in dict.fromkeys(settings.branches):
            branch: nn.Module
            stride = self.strides[f"branches.{name}"]
            if name == "edge":
                branch = EdgeBranch(stem, physics_width)
            elif name == "speckle":
                branch = SpeckleBranch(stem, physics_width)
            elif name == "depth":
                branch = DepthBranch(stem, physics_width, heads, rows // stride)
            elif settings.backbone:
                branch = BackboneMorphology(
                    settings.backbone,
                    settings.morphology_width,
                    heads,
                    stride,
                    pretrained=pretrained,
                )
            else:
                branch = build_residual_morphology(stem, settings.morphology_width, heads)
            self.branches[name] = branch

        widths = (
            settings.morphology_width if n == "morphology" else physics_width for n in self.branches
        )
        self.fusion = Fusion(sum(widths), settings)
        self.transformer = nn.Sequential()
        if settings.transformer:
            self.transformer.append(AxialTransformerLayer(fusion_width, heads, "width"))
            self.transformer.append(AxialTransformerLayer(fusion_width, heads, "depth"))
        self.lesion_gate = None
        if settings.lesion_gate:
            self.lesion_gate = LesionGate(settings.morphology_width, class_count)

        self.head = Head(fusion_width, hidden, class_count, settings.dropout)
        self.uncertainty_head = Head(fusion_width, hidden, class_count, settings.dropout)
        self.quality_head = Head(fusion_width, hidden, 1)
        self.domain_head = Head(fusion_width, hidden, 1)
        self.physics_head = nn.Sequential(
            build_conv_block(fusion_width, physics_width), nn.Conv2d(physics_width, 2, 1)
        )
        self.auxiliary_heads = AuxiliaryHeads(fusion_width, settings)

    def find_backbone(self) -> nn.Module | None:
        return getattr(getattr(self.branches, "morphology", None), "backbone", None)

    def get_class_layers(self) -> list[nn.Module]:
        gate = [self.lesion_gate.evidence[-1]] if self.lesion_gate else []
        return [self.head.output, self.uncertainty_head.output, *gate]

    def forward(self, images: Tensor) -> NetworkOutputs:
        fine = self.settings.stem_stride
        coarse = self.settings.fusion_stride
        stem = self.stem(images)
        features = {}
        estimates = {}
        for name, branch in self.branches.items():
            stride = self.strides[f"branches.{name}"]
            if name == "morphology" and self.settings.backbone:
                feature_map, local = branch(images)
            elif name == "morphology":
                feature_map = branch(stem)
            else:
                feature_map, estimate = branch(stem)
                estimates[name] = resample_to_stride(estimate, stride, fine)
            features[name] = resample_to_stride(feature_map, stride, coarse)
        fused = self.fusion(features)
        context = self.transformer(fused)
        feature_map, evidence = (
            self.lesion_gate(context, local) if self.lesion_gate else (context, None)
        )
        pooled = feature_map.mean((2, 3))

        # The physics head corrects the branches' own estimates with global context.
        edge, profile = resample_to_stride(self.physics_head(context), coarse, fine).unbind(1)
        profile = profile.mean(2)
        if "edge" in estimates:
            edge = edge + estimates["edge"][:, 0]
        if "depth" in estimates:
            profile = profile + estimates["depth"][:, 0, :, 0]
        return NetworkOutputs(
            feature_map=feature_map,
            logits=self.head(pooled),
            uncertainty_logits=self.uncertainty_head(pooled),
            quality=self.quality_head(context.mean((2, 3)))[:, 0].sigmoid(),
            domain_logit=self.domain_head(fused.mean((2, 3)))[:, 0],
            edge_logits=edge,
            attenuation=profile.sigmoid(),
            speckle=estimates["speckle"][:, 0] if "speckle" in estimates else None,
            evidence=evidence,
            **self.auxiliary_heads(feature_map, fused),
        )
