"""The loss on partial labels, and the pseudo-labels that narrow them."""

import torch
from torch import Tensor
from torch.nn import functional

from octviewer.segmentation.classes import DEPTH_CLASS_COUNT, LESIONS, SegmentationClass
from octviewer.segmentation.module import SHARPNESS, compute_boundaries
from trainer.segmentation.targets import ANY_DEPTH_CLASS, IRF, NOT_IRF

_IRF_WEIGHT = 2


def _get_allowed_classes(targets: Tensor) -> Tensor:
    bits = 1 << torch.arange(DEPTH_CLASS_COUNT, device=targets.device, dtype=torch.int16)
    return (targets & bits[:, None, None]) != 0


def get_lesion_labels(targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return where each of `LESIONS` is certainly present, and where it is certainly absent."""
    present = [(targets & NOT_IRF) == 0]
    present += [(targets & ANY_DEPTH_CLASS) == 1 << lesion for lesion in LESIONS[1:]]
    absent = [(targets & (1 << lesion)) == 0 for lesion in LESIONS]
    return torch.cat(present, dim=1), torch.cat(absent, dim=1)


def compute_loss(logits: Tensor, targets: Tensor, dice_weight: float) -> Tensor:
    """The negative log of the allowed classes' total probability, plus the lesions' Dice loss."""
    depth_logits, irf_logits = logits.float().split(DEPTH_CLASS_COUNT, dim=1)
    probabilities = depth_logits.softmax(dim=1)
    loss = -((probabilities * _get_allowed_classes(targets)).sum(dim=1) + 1e-7).log().mean()

    present, absent = get_lesion_labels(targets)
    known = present | absent
    irf_loss = functional.binary_cross_entropy_with_logits(
        irf_logits, present[:, :1].float(), weight=known[:, :1].float()
    )
    subretinal = probabilities[:, SegmentationClass.SRF : SegmentationClass.SHRM + 1]
    ped = probabilities[:, SegmentationClass.PED, None]
    predicted = torch.cat([irf_logits.sigmoid(), subretinal, ped], dim=1) * known
    axes = (0, 2, 3)
    overlap = 2 * (predicted * present).sum(axes) + 100
    dice = overlap / (predicted.sum(axes) + present.sum(axes) + 100)
    return loss + _IRF_WEIGHT * irf_loss + dice_weight * (1 - dice).mean()


def decode_classes(probabilities: Tensor) -> Tensor:
    """Return each pixel's depth class, batch × 1 × rows × columns, in anatomical order."""
    rows = torch.arange(probabilities.shape[2], device=probabilities.device)[:, None] + 0.5
    count = (compute_boundaries(probabilities)[:, :, None] <= rows).sum(dim=1, keepdim=True)
    srf, shrm = SegmentationClass.SRF, SegmentationClass.SHRM
    is_shrm = (count == srf) & (probabilities[:, shrm, None] > probabilities[:, srf, None])
    return count + ((count > srf) | is_shrm)


def add_pseudo_labels(logits: Tensor, targets: Tensor, threshold: float) -> Tensor:
    """Narrow each pixel's allowed classes to the teacher's, where it reaches `threshold`."""
    depth_logits, irf_logits = logits.float().split(DEPTH_CLASS_COUNT, dim=1)
    allowed = _get_allowed_classes(targets)
    probabilities = (SHARPNESS * depth_logits).masked_fill(~allowed, -1e4).softmax(dim=1)
    classes = decode_classes(probabilities)
    is_confident = (probabilities.gather(1, classes) >= threshold) & allowed.gather(1, classes)
    depth_bits = torch.where(is_confident, (1 << classes).short(), targets & ANY_DEPTH_CLASS)

    is_in_retina = (classes > SegmentationClass.VITREOUS) & (classes < SegmentationClass.SRF)
    irf_probability = irf_logits.sigmoid() * is_in_retina
    irf_bits = targets & (IRF | NOT_IRF)
    is_unknown = irf_bits == IRF | NOT_IRF
    irf_bits = irf_bits.masked_fill(
        is_unknown & (irf_probability <= 1 - max(threshold, 0.5)), NOT_IRF
    )
    irf_bits = irf_bits.masked_fill(is_unknown & (irf_probability > 0.5), IRF)
    return depth_bits | irf_bits
