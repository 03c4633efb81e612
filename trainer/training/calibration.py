"""Fitting the temperature and the decision thresholds on the validation split."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax

from octviewer.classification.card import Calibration
from octviewer.classification.labels import Labels
from octviewer.classification.results import make_prediction
from trainer.recipe import Recipe

UNSURE_BELOW = 0.8
"""Predictions with a lower confidence get the status `unsure`."""
_TARGET_MISSED_DISEASE_RATE = 0.002
_MAX_UNSURE_RATE = 0.12
_MAX_REJECTION_RATE = 0.004
_LOG_TEMPERATURE_SD = 0.5
_MIN_DISEASED_COUNT = 100
_DEFAULT_HEALTHY_THRESHOLD = 0.9


def fit_temperature(logits: np.ndarray, accepted: np.ndarray) -> float:
    """Temperature scaling (Guo et al., 2017), on the likelihood of the `accepted` labels.

    A log-normal prior keeps it near 1, so that a small, error-free split cannot make it vanish.
    """

    def compute_loss(temperature: float) -> float:
        scaled = logits / temperature
        negative_log_likelihood = np.sum(
            logsumexp(scaled, axis=1) - logsumexp(scaled, axis=1, b=accepted)
        )
        return float(negative_log_likelihood + (np.log(temperature) / _LOG_TEMPERATURE_SD) ** 2 / 2)

    return float(minimize_scalar(compute_loss, bounds=(0.25, 5), method="bounded").x)


def select_healthy_threshold(
    probabilities: np.ndarray, targets: np.ndarray, labels: Labels
) -> float:
    """The lowest threshold that meets the missed-disease target, within the maximum unsure rate."""
    predictions = [make_prediction(row, labels, Calibration()) for row in probabilities]
    confidence = np.array([prediction.confidence for prediction in predictions])
    is_predicted_healthy = np.array(
        [prediction.label == labels.healthy for prediction in predictions]
    )
    is_diseased = np.array(labels.names)[targets] != labels.healthy
    if is_diseased.sum() < _MIN_DISEASED_COUNT:  # too few to estimate the missed-disease rate
        return _DEFAULT_HEALTHY_THRESHOLD
    threshold = UNSURE_BELOW
    for candidate in np.arange(UNSURE_BELOW + 0.005, 0.996, 0.005):
        missed = np.mean(is_predicted_healthy[is_diseased] & (confidence[is_diseased] >= threshold))
        unsure = np.mean(confidence < np.where(is_predicted_healthy, candidate, UNSURE_BELOW))
        if missed <= _TARGET_MISSED_DISEASE_RATE or unsure > _MAX_UNSURE_RATE:
            break
        threshold = round(float(candidate), 3)
    return threshold


def select_ood_threshold(oct_scores: np.ndarray) -> float:
    """0.5, or lower if the domain head would reject too many validation B-scans at 0.5."""
    return min(0.5, 0.9 * float(np.quantile(oct_scores, _MAX_REJECTION_RATE)))


def fit_calibration(
    logits: np.ndarray, targets: np.ndarray, oct_scores: np.ndarray, recipe: Recipe
) -> Calibration:
    temperature = fit_temperature(logits, recipe.labels.get_match_matrix()[targets])
    probabilities = softmax(logits / temperature, axis=1)
    has_domain_head = recipe.augmentation.impostors > 0 and recipe.loss.domain > 0
    return Calibration(
        temperature=temperature,
        unsure_below=UNSURE_BELOW,
        healthy_unsure_below=select_healthy_threshold(probabilities, targets, recipe.labels),
        not_oct_below=select_ood_threshold(oct_scores) if has_domain_head else 0,
    )
