"""Correlation of the auxiliary outputs with the surrogate targets that training computes."""

import warnings

import numpy as np
import torch
from scipy.stats import ConstantInputWarning, pearsonr, rankdata, spearmanr

from octviewer.classification.results import BScanResult
from octviewer.networks.blocks import resample_to_stride
from octviewer.preprocessing.transform import preprocess_bscan
from trainer.data.targets import compute_quality_targets
from trainer.evaluation.metrics import Estimate
from trainer.evaluation.predictions import Sample
from trainer.scoring import compute_mean
from trainer.training.losses import compute_sobel_target


def evaluate_surrogates(sample: Sample) -> dict[str, Estimate]:
    """Empty if the model has no auxiliary outputs."""
    with warnings.catch_warnings(action="ignore", category=ConstantInputWarning):
        measurements = sample.map_bscans("Auxiliary outputs", _measure_bscan)
    edge, attenuation, quality, target = np.array(measurements).T
    columns = {"edge_pearson": edge, "attenuation_spearman": attenuation}
    estimates = sample.bootstrap.estimate_means(
        {name: column for name, column in columns.items() if np.isfinite(column).any()}
    )
    mask = np.isfinite(quality)

    def correlate_quality(weights: np.ndarray) -> dict[str, np.ndarray]:
        return {"quality_spearman": compute_rank_correlation(quality[mask], target[mask], weights)}

    if mask.sum() > 2:
        estimates |= sample.bootstrap[mask].estimate(correlate_quality, patient_counts={})
    return estimates


def compute_rank_correlation(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Spearman's correlation, with the ranks of the original sample in every resample."""
    x, y = rankdata(first), rankdata(second)

    def compute_covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return compute_mean(a * b, weights) - compute_mean(a, weights) * compute_mean(b, weights)

    with np.errstate(invalid="ignore", divide="ignore"):
        variance_product = compute_covariance(x, x) * compute_covariance(y, y)
        return compute_covariance(x, y) / np.sqrt(variance_product)


def _measure_bscan(result: BScanResult, _: np.random.Generator) -> tuple[float, ...]:
    """The edge and attenuation correlations, and the quality output and target. NaN if absent."""
    edge = attenuation = quality = target = np.nan
    if result.model_input is not None and result.bundle and result.bscan:
        outputs = result.outputs
        settings = result.bundle.card.preprocessing
        if "edge" in outputs and "attenuation" in outputs:
            image = torch.from_numpy(result.model_input)[None] * settings.std + settings.mean
            stride = settings.height // len(outputs["edge"])
            edge_target = compute_sobel_target(image, stride).numpy()
            edge = pearsonr(outputs["edge"].ravel(), edge_target.ravel())[0]
            depth_profile = resample_to_stride(image, 1, stride)[0, 0].mean(1).numpy()
            attenuation = spearmanr(outputs["attenuation"], depth_profile)[0]
        if result.quality is not None:
            quality = result.quality
            image = torch.tensor(preprocess_bscan(result.bscan, settings)[0])
            target = compute_quality_targets(image[None, None].float()).item()
    return edge, attenuation, quality, target
