"""PhysioSpeck-Net's six-term loss (equations 22 to 29), and the terms of the added heads.

A network gets the terms that it has outputs for. The classification term uses the hierarchical
match, and is cross-entropy at γ = 0.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from octviewer.networks.base import NetworkOutputs
from octviewer.networks.blocks import resample_to_stride
from trainer.data.dataset import Batch
from trainer.recipe import LossWeights

RAYLEIGH_RATIO = 4 / math.pi - 1
_LESION_TOP_K = 4
_DISTILLATION_TEMPERATURE = 2


def focal_loss(logits: Tensor, accepted: Tensor, gamma: float) -> Tensor:
    """-(1 - p)^γ·log p for each sample, where p sums over the `accepted` labels."""
    log_p = logits.float().log_softmax(1).masked_fill(~accepted, -math.inf).logsumexp(1)
    return -((1 - log_p.exp()).clamp(min=1e-6) ** gamma) * log_p


def compute_sobel_target(images: Tensor, stride: int) -> Tensor:
    """The gradient magnitude at `stride`, scaled to a maximum of 1 in each image."""
    padded = functional.pad(resample_to_stride(images, 1, stride // 2), (1,) * 4, mode="replicate")
    dx = padded[..., 2:] - padded[..., :-2]
    dy = padded[..., 2:, :] - padded[..., :-2, :]
    magnitude = torch.hypot(
        dx[..., :-2, :] + 2 * dx[..., 1:-1, :] + dx[..., 2:, :],
        dy[..., :-2] + 2 * dy[..., 1:-1] + dy[..., 2:],
    )
    magnitude = resample_to_stride(magnitude, stride // 2, stride)[:, 0]
    return magnitude / magnitude.amax((1, 2), keepdim=True).clamp(min=1e-6)


def rayleigh_loss(envelope: Tensor) -> Tensor:
    """(Var(s)/E[s]² - (4/π - 1))² for each sample."""
    variance, mean = torch.var_mean(envelope.float(), (1, 2), correction=0)
    return (variance / (mean**2 + 1e-6) - RAYLEIGH_RATIO) ** 2


def lesion_loss(evidence: Tensor, accepted: Tensor, is_healthy: Tensor, gamma: float) -> Tensor:
    """Multiple-instance loss on the top-k evidence, with a logit of 0 for the healthy label."""
    evidence = evidence.flatten(2)
    logits = evidence.topk(min(_LESION_TOP_K, evidence.shape[2])).values.mean(2)
    targets = torch.cat([accepted & ~is_healthy[:, None], is_healthy[:, None]], 1)
    return focal_loss(functional.pad(logits, (0, 1)), targets, gamma)


def fluid_loss(evidence: Tensor, masks: Tensor) -> Tensor:
    """0 if the maximum of `evidence` is at the maximum of `masks`, and for an empty mask."""
    coverage = _pool_masks(masks, evidence) + 0.01
    attention = evidence.logsumexp(1).flatten(1).softmax(1)
    return -((attention * coverage).sum(1) / coverage.amax(1)).log()


def localization_loss(evidence: Tensor, masks: Tensor) -> Tensor:
    """KL(mask ‖ lesion gate) over positions: the gate must cover the lesion. 0 for no lesion."""
    coverage = functional.normalize(_pool_masks(masks, evidence), p=1, eps=1e-3)
    gate = functional.normalize(functional.softplus(evidence.logsumexp(1)).flatten(1) + 1e-4, p=1)
    return (torch.xlogy(coverage, coverage) - coverage * gate.log()).sum(1)


def distillation_loss(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """T²·KL(teacher ‖ student) at temperature T, for each sample (Hinton et al., 2015)."""
    student = (logits.float() / _DISTILLATION_TEMPERATURE).log_softmax(1)
    teacher = (teacher_logits.float() / _DISTILLATION_TEMPERATURE).log_softmax(1)
    return _DISTILLATION_TEMPERATURE**2 * (teacher.exp() * (teacher - student)).sum(1)


def compute_loss_terms(
    outputs: NetworkOutputs, batch: Batch, gamma: float, teacher_logits: Tensor | None = None
) -> dict[str, Tensor]:
    """Return each term's batch mean, by its name in `LossWeights`.

    Samples without a label contribute only to the `domain` and `input_fault` terms.
    """
    losses = {"focal": focal_loss(outputs.logits, batch.accepted, gamma)}
    if outputs.uncertainty_logits is not None:
        losses["focal"] += focal_loss(outputs.uncertainty_logits, batch.accepted, gamma)
    if outputs.edge_logits is not None and outputs.attenuation is not None:
        stride = batch.images.shape[2] // outputs.edge_logits.shape[1]
        edges = compute_sobel_target(batch.images, stride)
        losses["edge"] = _binary_loss(outputs.edge_logits, edges).mean((1, 2))
        profile = resample_to_stride(batch.images, 1, stride)[:, 0].mean(2)
        losses["attenuation"] = ((outputs.attenuation.float() - profile) ** 2).sum(1)
    if outputs.quality is not None:
        losses["quality"] = functional.smooth_l1_loss(
            outputs.quality.float(), batch.quality, reduction="none", beta=0.1
        )
    if outputs.speckle is not None:
        losses["speckle"] = rayleigh_loss(outputs.speckle)
    if (evidence := outputs.evidence) is not None:
        losses["lesion"] = lesion_loss(evidence, batch.accepted, batch.is_healthy, gamma)
        losses["fluid"] = fluid_loss(evidence, batch.masks) * ~batch.is_simulated
        losses["localization"] = localization_loss(evidence, batch.masks) * batch.is_simulated
    if outputs.finding_logits is not None:
        finding_losses = _binary_loss(outputs.finding_logits, batch.findings.nan_to_num())
        losses["finding"] = (finding_losses * ~batch.findings.isnan()).sum(1)
    if teacher_logits is not None:
        losses["distillation"] = distillation_loss(outputs.logits, teacher_logits)
    losses = {name: loss * batch.has_label for name, loss in losses.items()}
    if outputs.domain_logit is not None:
        losses["domain"] = _binary_loss(outputs.domain_logit, batch.is_oct)
    if outputs.input_fault_logits is not None:
        fault_losses = _binary_loss(outputs.input_fault_logits, batch.input_faults)
        losses["input_fault"] = fault_losses.sum(1) * batch.is_oct
    return {name: loss.mean() for name, loss in losses.items()}


def sum_loss_terms(terms: dict[str, Tensor], weights: LossWeights) -> Tensor:
    return torch.stack([getattr(weights, name) * term for name, term in terms.items()]).sum()


def _binary_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(
        logits.float(), targets.float(), reduction="none"
    )


def _pool_masks(masks: Tensor, evidence: Tensor) -> Tensor:
    """Downsample `masks` to the grid of `evidence`, as batch × positions."""
    stride = 2 ** round(math.log2(masks.shape[2] / evidence.shape[2]))
    return resample_to_stride(masks, 1, stride).flatten(1)
