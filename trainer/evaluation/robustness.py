"""Accuracy under image corruptions, which are applied before all preprocessing."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from octviewer.classification.results import BScanResult, Prediction
from octviewer.core.arrays import Float32Array
from octviewer.preprocessing.crop import find_crop_region
from octviewer.scans.pixels import build_bscan
from trainer.evaluation.classification import compute_overall_metrics, count_metric_patients
from trainer.evaluation.metrics import CorruptionSweep, Robustness, RobustnessMetrics
from trainer.evaluation.predictions import Sample
from trainer.scoring import ScoredPredictions

METRIC_NAMES = "accuracy", "weighted_f1", "unsure", "refused", "missed_disease"


class _Corruption(NamedTuple):
    unit: str
    strengths: tuple[float, ...]
    apply: Callable[[Float32Array, float, Generator], np.ndarray]
    """Takes an image in [0, 1] and one of `strengths`."""


def _add_noise(image: Float32Array, sigma: float, rng: Generator) -> np.ndarray:
    return image + sigma * rng.standard_normal(image.shape, np.float32)


def _add_speckle(image: Float32Array, contrast: float, rng: Generator) -> np.ndarray:
    """Multiplicative gamma noise with mean 1, the model of averaged, fully developed speckle."""
    return image * contrast**2 * rng.standard_gamma(contrast**-2, image.shape, np.float32)


def _apply_blur(image: Float32Array, sigma: float, _: Generator) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _reduce_contrast(image: Float32Array, factor: float, _: Generator) -> np.ndarray:
    return image.mean() + factor * (image - image.mean())


_CORRUPTIONS = {
    "gaussian_noise": _Corruption("σ / full scale", (0.05, 0.1, 0.2), _add_noise),
    "speckle": _Corruption("σ / mean", (0.2, 0.4, 0.8), _add_speckle),
    "blur": _Corruption("σ, pixels", (1, 2, 4), _apply_blur),
    "low_contrast": _Corruption("contrast factor", (0.6, 0.3, 0.15), _reduce_contrast),
}
_CONDITIONS = [
    (name, strength) for name, kind in _CORRUPTIONS.items() for strength in kind.strengths
]


def evaluate_robustness(sample: Sample) -> Robustness:
    classifier = sample.predictions.classifier

    def predict_corrupted(result: BScanResult, rng: Generator) -> list[Prediction | None]:
        assert result.bscan
        image = result.bscan.to_uint8()
        region = find_crop_region(image).slices  # an export's borders stay unchanged
        original = np.asarray(image[region] / 255, np.float32)
        bscans = []
        for name, strength in _CONDITIONS:
            values = _CORRUPTIONS[name].apply(original, strength, rng)
            corrupted = image.copy()
            corrupted[region] = np.rint(255 * values.clip(0, 1))
            bscans.append(build_bscan(corrupted))
        return [output.prediction for output in classifier.predict(bscans, outputs=())]

    def estimate_metrics(scored: ScoredPredictions, strength: float | None) -> RobustnessMetrics:
        def compute_metrics(weights: np.ndarray) -> dict[str, np.ndarray]:
            metrics = compute_overall_metrics(scored, weights)
            return {name: metrics[name] for name in METRIC_NAMES}

        patient_counts = count_metric_patients(scored, sample.bootstrap)
        estimates = sample.bootstrap.estimate(compute_metrics, patient_counts)
        return RobustnessMetrics(strength=strength, **estimates)

    by_bscan = sample.map_bscans("Robustness", predict_corrupted, classify=False)
    sweeps = {name: CorruptionSweep(kind.unit, []) for name, kind in _CORRUPTIONS.items()}
    for index, (name, strength) in enumerate(_CONDITIONS):
        scored = ScoredPredictions.from_predictions(
            sample.target_labels, [row[index] for row in by_bscan], classifier.card.labels
        )
        sweeps[name].steps.append(estimate_metrics(scored, strength))
    return Robustness(estimate_metrics(sample.predictions.scored[sample.rows], None), sweeps)
