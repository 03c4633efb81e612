"""Validation during a run, on network inputs, and of the saved bundle, on original images."""

from collections.abc import Sequence
from itertools import batched

import torch
from torch import nn

from octviewer.segmentation.bundle import SegmentationBundle
from octviewer.segmentation.classes import DEPTH_CLASS_COUNT, LESIONS
from octviewer.segmentation.module import SHARPNESS
from octviewer.segmentation.segmenter import Segmenter
from trainer.progress import ProgressReporter
from trainer.segmentation.dataset import Sample
from trainer.segmentation.loop import predict_logits
from trainer.segmentation.losses import compute_loss, decode_classes, get_lesion_labels
from trainer.segmentation.sampling import stack_samples
from trainer.segmentation.scoring import estimate_metrics, score_examples
from trainer.segmentation.sources import Source

_BATCH_SIZE = 8


@torch.no_grad()
def validate_network(
    network: nn.Module, samples: Sequence[Sample], prefix: str, dice_weight: float
) -> dict[str, float]:
    """Return `<prefix>_loss`, and `<prefix>_dice`: the mean over the lesions in `samples`."""
    if not samples:
        return {}
    device = next(network.parameters()).device
    loss_sum = 0.0
    counts = torch.zeros(3, len(LESIONS), device=device)
    for batch in batched(samples, _BATCH_SIZE):
        images, targets = stack_samples(batch, device)
        logits = predict_logits(network, images).float()
        loss_sum += len(batch) * float(compute_loss(logits, targets, dice_weight))
        depth_logits, irf_logits = logits.split(DEPTH_CLASS_COUNT, dim=1)
        classes = decode_classes((SHARPNESS * depth_logits).softmax(dim=1))
        predicted = torch.cat([irf_logits > 0, *(classes == lesion for lesion in LESIONS[1:])], 1)
        present, absent = get_lesion_labels(targets)
        regions = present, predicted & (present | absent), predicted & present
        counts += torch.stack([region.sum((0, 2, 3)) for region in regions])
    metrics = {f"{prefix}_loss": loss_sum / len(samples)}
    target_areas, predicted_areas, intersections = counts[:, counts[0] > 0]
    if len(target_areas):
        dice = 2 * intersections / (target_areas + predicted_areas)
        metrics[f"{prefix}_dice"] = float(dice.mean())
    return metrics


def score_bundle(
    bundle: SegmentationBundle, sources: list[Source], reporter: ProgressReporter
) -> dict[str, float]:
    """Return the pooled Dice of each mask class, as `evaluate --split validation` reports it."""
    segmenter = Segmenter(bundle)
    dice = {}
    for source in sources:
        examples = [example for example in source.examples if example.split == "validation"]
        if source.has_masks and (scores := score_examples(segmenter, source, examples, reporter)):
            for name, row in estimate_metrics(scores, source.classes).by_class.items():
                if row.scans and not row.is_partial:
                    dice[f"{name}, {source.name}"] = row.dice.value or 0.0
    return dice
