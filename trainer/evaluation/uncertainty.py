"""Calibration and error detection for each method of uncertainty estimation."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace
from scipy.stats import mannwhitneyu

from octviewer.classification.classifier import mask_probabilities
from octviewer.classification.results import make_prediction
from octviewer.core.arrays import BoolArray
from trainer.evaluation.bootstrap import PatientBootstrap
from trainer.evaluation.classification import count_metric_patients
from trainer.evaluation.metrics import ReliabilityBins, RiskCoverageCurve, UncertaintyMetrics
from trainer.evaluation.predictions import ModelPredictions
from trainer.scoring import (
    ScoredPredictions,
    compute_auc,
    compute_ece,
    compute_mean,
    get_confidence_bins,
    nan_to_none,
)

DROPOUT_PASS_COUNT = 20
_MAX_CURVE_POINTS = 101


def predict_with_dropout(predictions: ModelPredictions, seed: int) -> np.ndarray:
    """Mean probabilities under Monte Carlo dropout (Gal and Ghahramani, 2016).

    Every network's dropout is in its head, so each pass starts from the stored embeddings.
    """
    import torch

    from octviewer.classification.module import InferenceModule

    head = InferenceModule.from_bundle(predictions.classifier.bundle).network.head.train()
    rows = predictions.accepted_rows
    embeddings = torch.from_numpy(predictions.stack_embeddings(rows))
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        passes = np.array([head(embeddings).softmax(1).numpy() for _ in range(DROPOUT_PASS_COUNT)])
    probabilities = np.zeros_like(predictions.scored.probabilities)
    probabilities[rows] = mask_probabilities(passes, predictions.label_mask).mean(0)
    return probabilities


def evaluate_uncertainty(
    predictions: ModelPredictions,
    all_models: Sequence[ModelPredictions],
    dropout_probabilities: np.ndarray | None,
) -> dict[str, UncertaintyMetrics]:
    """By method. `temperature` is the calibrated output that the application displays."""
    scored = predictions.scored
    bootstrap = predictions.bootstrap
    temperature = predictions.classifier.card.calibration.temperature
    softmax = mask_probabilities(scored.probabilities**temperature, predictions.label_mask)
    raw = _rescore(predictions, softmax, scored.accepted)
    methods = {
        "entropy": estimate_uncertainty_metrics(raw, raw.entropy, bootstrap),
        "max_probability": estimate_uncertainty_metrics(raw, -raw.probabilities.max(1), bootstrap),
        "temperature": estimate_uncertainty_metrics(scored, -scored.confidence, bootstrap),
    }
    if dropout_probabilities is not None:
        dropout = _rescore(predictions, dropout_probabilities, scored.accepted)
        methods["dropout"] = estimate_uncertainty_metrics(dropout, dropout.entropy, bootstrap)
    labels = scored.labels.names
    members = {
        model.name: model.scored
        for model in all_models
        if set(model.scored.labels.names) == set(labels)
    }
    if len(members) > 1:
        aligned = [
            member.probabilities[:, [member.labels.names.index(label) for label in labels]]
            for member in members.values()
        ]
        accepted = np.all([member.accepted for member in members.values()], axis=0)
        ensemble = _rescore(predictions, np.mean(aligned, axis=0), accepted)
        metrics = estimate_uncertainty_metrics(ensemble, ensemble.entropy, bootstrap)
        methods["ensemble"] = replace(metrics, members=list(members))
    return methods


def estimate_uncertainty_metrics(
    scored: ScoredPredictions, uncertainty: np.ndarray, bootstrap: PatientBootstrap
) -> UncertaintyMetrics:
    """All metrics but the accuracy are over the B-scans that have a prediction."""
    correct, accepted = scored.correct, scored.accepted
    errors = accepted & ~correct
    # The labels that match the target act as one class, as they do in the training loss.
    matches = scored.labels.get_match_matrix()[scored.targets]
    target_probability = (scored.probabilities * matches).sum(1)
    brier = (1 - target_probability) ** 2 + (scored.probabilities**2 * ~matches).sum(1)
    nll = -np.log(np.clip(target_probability, 1e-12, 1))

    def compute_metrics(weights: np.ndarray) -> dict[str, np.ndarray]:
        ece_inputs = scored.confidence, correct, weights * accepted
        return {
            "accuracy": compute_mean(correct, weights),
            "ece": compute_ece(*ece_inputs),
            "ece_10_bins": compute_ece(*ece_inputs, bin_count=10),
            "brier": compute_mean(brier, weights, accepted),
            "nll": compute_mean(nll, weights, accepted),
            "error_detection_auc": compute_auc(uncertainty, errors, correct, weights),
            "entropy_right": compute_mean(scored.entropy, weights, correct),
            "entropy_wrong": compute_mean(scored.entropy, weights, errors),
        }

    p_value = None
    if correct.any() and errors.any():
        p_value = nan_to_none(mannwhitneyu(uncertainty[errors], uncertainty[correct]).pvalue)
    return UncertaintyMetrics(
        **bootstrap.estimate(compute_metrics, count_metric_patients(scored, bootstrap)),
        mann_whitney_p=p_value,
        reliability=_compute_reliability(scored.confidence[accepted], correct[accepted]),
        risk_coverage=compute_risk_coverage(uncertainty[accepted], errors[accepted]),
        members=None,
    )


def compute_risk_coverage(uncertainty: np.ndarray, errors: BoolArray) -> RiskCoverageCurve:
    """The error rate as B-scans are included in order of uncertainty, with ties together."""
    _, ranks, tie_counts = np.unique(uncertainty, return_inverse=True, return_counts=True)
    risk = np.bincount(ranks, errors).cumsum() / tie_counts.cumsum()
    coverage = tie_counts.cumsum() / max(len(uncertainty), 1)
    points = np.unique(np.searchsorted(coverage, np.linspace(0, 1, _MAX_CURVE_POINTS)))[: len(risk)]
    area = float(risk @ tie_counts / len(uncertainty)) if len(uncertainty) else None
    return RiskCoverageCurve(area, coverage[points].tolist(), risk[points].tolist())


def _compute_reliability(confidence: np.ndarray, correct: BoolArray) -> ReliabilityBins:
    """Empty bins are omitted."""
    bins = get_confidence_bins(confidence)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return ReliabilityBins(
        scans=counts.tolist(),
        confidence=(np.bincount(bins, confidence) / counts).tolist(),
        accuracy=(np.bincount(bins, correct) / counts).tolist(),
    )


def _rescore(
    predictions: ModelPredictions, probabilities: np.ndarray, accepted: BoolArray
) -> ScoredPredictions:
    card = predictions.classifier.card
    rows = [
        make_prediction(row, card.labels, card.calibration) if is_accepted else None
        for row, is_accepted in zip(probabilities, accepted, strict=True)
    ]
    return ScoredPredictions.from_predictions(predictions.target_labels, rows, card.labels)
