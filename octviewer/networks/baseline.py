"""Any timm model as a baseline: its last features, normalized and pooled, and a linear layer."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from octviewer.networks.base import AuxiliaryHeads, Head, Network, NetworkOutputs
from octviewer.networks.settings import BaselineSettings


class Baseline(Network):
    def __init__(
        self,
        settings: BaselineSettings,
        class_count: int,
        shape: tuple[int, int],
        *,
        pretrained: bool,
    ) -> None:
        super().__init__()
        self.shape = shape
        config = timm.get_pretrained_cfg(settings.backbone)
        size: dict[str, Any] = {"img_size": shape} if config and config.fixed_input_size else {}
        backbone: Any = timm.create_model(
            settings.backbone, pretrained, in_chans=1, num_classes=0, **size
        )
        self.backbone = backbone
        self._remove_unused_parameters()
        self.norm = nn.BatchNorm2d(width := int(backbone.num_features))
        self.head = Head(width, (), class_count, settings.dropout)
        self.auxiliary_heads = AuxiliaryHeads(width, settings)

    def forward(self, images: Tensor) -> NetworkOutputs:
        feature_map = self.norm(self._compute_feature_map(images))
        return NetworkOutputs(
            feature_map,
            self.head(feature_map.mean((2, 3))),
            **self.auxiliary_heads(feature_map, feature_map),
        )

    def align_to_grid(self, maps: Tensor) -> Tensor:
        """A network that cuts unpadded patches centers its positions as ordinary resizing does."""
        layers = (m for m in self.backbone.modules() if isinstance(m, nn.Conv2d | nn.MaxPool2d))
        first = next((layer for layer in layers if layer.stride not in (1, (1, 1))), None)
        if first is not None and first.padding not in (0, (0, 0)):
            return maps
        return functional.interpolate(maps, [side // 4 for side in self.shape], mode="bilinear")

    def _compute_feature_map(self, images: Tensor) -> Tensor:
        features = self.backbone.forward_features(images)
        if features.ndim == 3:  # tokens, after any class token
            rows, columns = self.backbone.patch_embed.grid_size
            return features[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"
        return features.permute(0, 3, 1, 2) if channels_last else features

    def _remove_unused_parameters(self) -> None:
        """Some models keep layers after their features, which would never receive a gradient."""
        with torch.enable_grad():
            self.backbone.eval()
            self._compute_feature_map(torch.zeros(1, 1, *self.shape)).sum().backward()
        for module in self.backbone.train().modules():
            for name, parameter in list(module.named_parameters(recurse=False)):
                if parameter.grad is None:
                    setattr(module, name, None)
        self.backbone.zero_grad()
