"""The classifier's inference module: probabilities, a heatmap per class and auxiliary outputs."""

import re
from typing import TYPE_CHECKING, Self

from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from octviewer.core.errors import InputError
from octviewer.inference.bundle import WEIGHTS_FILE
from octviewer.inference.module import EngineModule, autocast_float16
from octviewer.networks.base import Network, NetworkOutputs
from octviewer.networks.factory import build_network

if TYPE_CHECKING:
    from octviewer.classification.bundle import ClassifierBundle


def compute_grad_cam_plus_plus(feature_map: Tensor, jacobian: Tensor) -> Tensor:
    """Chattopadhay et al. (2018), as batch × class × rows × columns, not normalized.

    After global average pooling every position has the same gradient, so the head's Jacobian is
    sufficient and no backward pass is needed. The epsilon of 1e-6 matches the grad-cam library.
    """
    area = feature_map.shape[2] * feature_map.shape[3]
    gradient = jacobian.relu() / area
    channel_sums = feature_map.sum((2, 3))[:, None]
    alpha = gradient**2 / (2 * gradient**2 + channel_sums * gradient**3 + 1e-6)
    heatmaps = (area * alpha * gradient) @ feature_map.flatten(2)
    return heatmaps.relu().unflatten(2, feature_map.shape[2:])


class InferenceModule(EngineModule):
    """An output is absent if the network has no head for it."""

    def __init__(self, network: Network, temperature: float) -> None:
        super().__init__()
        self.network = network
        self.temperature = temperature
        self.eval()

    @classmethod
    def from_bundle(cls, bundle: "ClassifierBundle") -> Self:
        card = bundle.card
        weights_path = bundle.directory / WEIGHTS_FILE
        if not re.fullmatch(r"[\w.]*", card.architecture.backbone or ""):
            raise InputError(f"{bundle.directory} names a backbone that is not one of timm's own")
        try:
            class_count = len(card.labels.names)
            network = build_network(card.architecture, class_count, card.preprocessing.shape)
            network.load_state_dict(load(weights_path.read_bytes()))
        except (SafetensorError, RuntimeError) as error:
            raise InputError(f"{weights_path} is corrupt or does not match its card") from error
        return cls(network, card.calibration.temperature)

    def forward(self, batch: Tensor) -> dict[str, Tensor]:
        return self._postprocess(self.network(batch))

    def forward_half_precision(self, batch: Tensor) -> dict[str, Tensor]:
        """Postprocessing stays in float32, since the heatmaps' gradients underflow float16."""
        with autocast_float16(batch):
            outputs = self.network(batch)
        return self._postprocess(
            NetworkOutputs._make(None if output is None else output.float() for output in outputs)
        )

    def _postprocess(self, outputs: NetworkOutputs) -> dict[str, Tensor]:
        features = outputs.feature_map.mean((2, 3))
        jacobian = self.network.head.compute_jacobian(features)
        heatmaps = compute_grad_cam_plus_plus(outputs.feature_map, jacobian)
        results = {
            "probabilities": (outputs.logits / self.temperature).softmax(1),
            "heatmaps": self.network.align_to_grid(heatmaps),
            "features": features,
            "quality": outputs.quality,
            "oct_score": _apply_sigmoid(outputs.domain_logit),
            "edge": _apply_sigmoid(outputs.edge_logits),
            "attenuation": outputs.attenuation,
            "speckle": outputs.speckle,
            "findings": _apply_sigmoid(outputs.finding_logits),
            "input_faults": _apply_sigmoid(outputs.input_fault_logits),
        }
        return {name: result for name, result in results.items() if result is not None}


def _apply_sigmoid(logits: Tensor | None) -> Tensor | None:
    return None if logits is None else logits.sigmoid()
