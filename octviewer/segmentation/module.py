"""Segmentation inference as one torch module: from gray levels to ordered boundaries."""

from typing import Self

import torch
from safetensors.torch import load
from torch import Tensor

from octviewer.inference.bundle import WEIGHTS_FILE
from octviewer.inference.module import EngineModule, autocast_float16
from octviewer.networks.segmentation import SegmentationNetwork
from octviewer.segmentation.bundle import SegmentationBundle
from octviewer.segmentation.classes import DEPTH_CLASS_COUNT, SegmentationClass

SHARPNESS = 1.5
"""Multiplies the logits, so that small probabilities far from a layer do not add to it."""
_MIN_LOGIT = -30


def normalize_images(images: Tensor) -> Tensor:
    """Map gray levels from 0 to 255 to roughly zero mean and unit variance."""
    return (images - 77) / 64


def compute_boundaries(probabilities: Tensor) -> Tensor:
    """Return batch × boundary × columns, in rows from the top edge.

    A class's thickness in an A-scan is the sum of its probabilities. Boundaries are cumulative
    thicknesses, so they cannot cross.
    """
    bottoms = probabilities.sum(dim=2).cumsum(dim=1)
    srf = int(SegmentationClass.SRF)  # no boundary separates SRF from SHRM
    return torch.cat([bottoms[:, :srf], bottoms[:, srf + 1 : -1]], dim=1)


def _compute_softmax(logits: Tensor) -> Tensor:
    """Over axis 1. ONNX Runtime's Softmax transposes, and is slow on subnormal probabilities."""
    weights = (logits - logits.amax(dim=1, keepdim=True)).clamp(min=_MIN_LOGIT).exp()
    return weights / weights.sum(dim=1, keepdim=True)


class SegmentationModule(EngineModule):
    """Outputs `boundaries`, `uncertainty` (ILM and BM), `irf_logits` and `shrm_logits` (vs SRF)."""

    def __init__(self, network: SegmentationNetwork) -> None:
        super().__init__()
        self.network = network

    @classmethod
    def from_bundle(cls, bundle: SegmentationBundle) -> Self:
        card = bundle.card
        network = SegmentationNetwork(len(SegmentationClass), card.widths, card.backbone)
        network.load_state_dict(load((bundle.directory / WEIGHTS_FILE).read_bytes()))
        return cls(network).eval()

    def forward(self, batch: Tensor) -> dict[str, Tensor]:
        return self._decode(self.network(normalize_images(batch)))

    def forward_half_precision(self, batch: Tensor) -> dict[str, Tensor]:
        with autocast_float16(batch):
            logits = self.network(normalize_images(batch))
        return self._decode(logits.float())

    def _decode(self, logits: Tensor) -> dict[str, Tensor]:
        probabilities = _compute_softmax(SHARPNESS * logits[:, :DEPTH_CLASS_COUNT])
        boundaries = compute_boundaries(probabilities)
        rows = torch.arange(logits.shape[2], device=logits.device, dtype=logits.dtype)[:, None]
        # The expected number of rows on the wrong side of the ILM, and of BM.
        above_ilm = (boundaries[:, :1] - rows).clamp(0, 1)
        below_bm = (rows + 1 - boundaries[:, -1:]).clamp(0, 1)
        ilm_error = (probabilities[:, 0] - above_ilm).abs().sum(dim=1)
        bm_error = (probabilities[:, -1] - below_bm).abs().sum(dim=1)
        srf, shrm = int(SegmentationClass.SRF), int(SegmentationClass.SHRM)
        return {
            "boundaries": boundaries,
            "uncertainty": torch.stack([ilm_error, bm_error], dim=1),
            "irf_logits": logits[:, DEPTH_CLASS_COUNT],
            "shrm_logits": logits[:, shrm] - logits[:, srf],
        }
