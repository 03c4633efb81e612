"""The interface and heads that all classifiers share, for training, heatmaps and export."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from octviewer.networks.settings import INPUT_FAULTS, NetworkSettings

_AUXILIARY_HEAD_WIDTH = 64


class Head(nn.Sequential):
    """An MLP on pooled features, with a closed-form Jacobian."""

    output: nn.Linear

    def __init__(
        self,
        in_features: int,
        hidden: Sequence[int],
        out_features: int,
        dropout: float = 0,
        activation: type[nn.GELU | nn.SiLU] = nn.GELU,
    ) -> None:
        super().__init__()
        for depth, width in enumerate(hidden):
            suffix = f"_{depth + 1}" if depth else ""
            self.add_module(f"hidden{suffix}", nn.Linear(in_features, width))
            self.add_module(f"activation{suffix}", activation())
            self.add_module(f"dropout{suffix}", nn.Dropout(dropout))
            in_features = width
        if not hidden:
            self.add_module("dropout", nn.Dropout(dropout))
        self.output = nn.Linear(in_features, out_features)

    def compute_jacobian(self, pooled: Tensor) -> Tensor:
        """∂output/∂pooled without dropout, as batch × out × in features. It exports to ONNX."""
        steps = []
        for layer in list(self)[:-1]:
            if not isinstance(layer, nn.Dropout):
                steps.append((layer, pooled))
                pooled = layer(pooled)
        jacobian = self.output.weight.expand(pooled.shape[0], -1, -1)
        for layer, z in reversed(steps):
            if isinstance(layer, nn.Linear):
                jacobian = jacobian @ layer.weight
            else:
                jacobian = jacobian * _compute_derivative(layer, z)[:, None]
        return jacobian


def _compute_derivative(activation: nn.Module, z: Tensor) -> Tensor:
    """Both activations are z·F(z), with derivative F + z·F′. F is the logistic or normal CDF."""
    if isinstance(activation, nn.SiLU):
        return z.sigmoid() * (1 + z * (1 - z.sigmoid()))
    normal_cdf = (1 + torch.erf(z / math.sqrt(2))) / 2
    return normal_cdf + z * torch.exp(-z * z / 2) / math.sqrt(2 * math.pi)


class AuxiliaryHeads(nn.Module):
    """The optional heads of `settings.findings` and `settings.input_check`."""

    def __init__(self, width: int, settings: NetworkSettings) -> None:
        super().__init__()
        hidden = [_AUXILIARY_HEAD_WIDTH]
        self.findings = Head(width, hidden, len(settings.findings)) if settings.findings else None
        self.input_check = Head(width, hidden, len(INPUT_FAULTS)) if settings.input_check else None

    def forward(self, gated: Tensor, ungated: Tensor) -> dict[str, Tensor]:
        """Take the feature maps after and before the lesion gate. Keys are `NetworkOutputs`'."""
        outputs = {}
        if self.findings:
            outputs["finding_logits"] = self.findings(gated.mean((2, 3)))
        if self.input_check:
            outputs["input_fault_logits"] = self.input_check(ungated.mean((2, 3)))
        return outputs


class NetworkOutputs(NamedTuple):
    """An output is None if the network has no head for it."""

    feature_map: Tensor
    """The last feature map. `logits` is `head` applied to its mean."""
    logits: Tensor
    uncertainty_logits: Tensor | None = None
    quality: Tensor | None = None
    domain_logit: Tensor | None = None
    edge_logits: Tensor | None = None
    attenuation: Tensor | None = None
    """One value per row. Like the edge and speckle maps, it is on the stem's grid."""
    speckle: Tensor | None = None
    evidence: Tensor | None = None
    """The lesion gate's logits by class and position. No lesion has the logit 0."""
    finding_logits: Tensor | None = None
    input_fault_logits: Tensor | None = None


class Network(nn.Module):
    """Takes normalized grayscale images, batch × 1 × rows × columns."""

    head: Head

    def forward(self, images: Tensor) -> NetworkOutputs:
        raise NotImplementedError

    def find_backbone(self) -> nn.Module | None:
        """The module that takes pretrained weights, and that `frozen_epochs` freezes."""
        return getattr(self, "backbone", None)

    def get_class_layers(self) -> list[nn.Module]:
        """The layers with one output for each label."""
        return [self.head.output]

    def align_to_grid(self, maps: Tensor) -> Tensor:
        """Resample `maps` of the last feature map to the alignment that `blocks` defines."""
        return maps
