"""Metrics of predictions against ground-truth labels, counting hierarchical matches as correct.

The last axis of `weights` is the multiplicity of each B-scan. Ones give the point estimate, and a
matrix of bootstrap counts gives the metric of every resample. An undefined metric is NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from octviewer.analysis.service import AnalysisService
from octviewer.classification.card import Scores
from octviewer.classification.classifier import Classifier
from octviewer.classification.labels import Labels
from octviewer.classification.results import BScanResult, Prediction
from octviewer.core.arrays import BoolArray
from octviewer.core.errors import InputError
from trainer.data.manifest import Example
from trainer.progress import ProgressReporter

ECE_BIN_COUNT = 15


@dataclass(frozen=True)
class ScoredPredictions:
    """Parallel arrays with one row for each B-scan. Labels are indices into `labels.names`.

    A B-scan without a prediction has `predicted == len(labels.names)`, and zeros elsewhere.
    """

    labels: Labels
    targets: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    entropy: np.ndarray
    probabilities: np.ndarray
    unsure: BoolArray

    @classmethod
    def from_predictions(
        cls, target_labels: Sequence[str], predictions: Sequence[Prediction | None], labels: Labels
    ) -> Self:
        indices = {name: index for index, name in enumerate((*labels.names, ""))}
        missing = Prediction("", 0, 0, (0,) * len(labels.names), unsure=False)
        rows = [prediction or missing for prediction in predictions]
        return cls(
            labels,
            np.array([indices[label] for label in target_labels]),
            np.array([indices[row.label] for row in rows]),
            np.array([row.confidence for row in rows], float),
            np.array([row.entropy for row in rows], float),
            np.array([row.probabilities for row in rows], float),
            np.array([row.unsure for row in rows]),
        )

    def __getitem__(self, rows: np.ndarray) -> Self:
        labels, *columns = vars(self).values()
        return type(self)(labels, *(column[rows] for column in columns))

    @property
    def accepted(self) -> BoolArray:
        """Where there is a prediction."""
        return self.predicted < len(self.labels.names)

    @property
    def correct(self) -> BoolArray:
        matches = np.pad(self.labels.get_match_matrix(), ((0, 0), (0, 1)))
        return matches[self.targets, self.predicted]

    @property
    def hierarchical_predicted(self) -> np.ndarray:
        """`predicted`, with each hierarchical match replaced by its target."""
        return np.where(self.correct, self.targets, self.predicted)

    @property
    def present_labels(self) -> dict[str, int]:
        """The index of each label that occurs in `targets`."""
        return {self.labels.names[index]: int(index) for index in np.unique(self.targets)}

    @property
    def has_diseased_target(self) -> BoolArray:
        """All False if the model has no healthy label."""
        return ~self._is_healthy(self.targets) & (self.labels.healthy is not None)

    @property
    def missed_disease(self) -> BoolArray:
        return self.has_diseased_target & self._is_healthy(self.predicted) & ~self.unsure

    @property
    def has_urgent_target(self) -> BoolArray:
        return self._is_urgent(self.targets)

    @property
    def under_triaged(self) -> BoolArray:
        """Where an urgent target has a confident prediction that is not urgent.

        The worklist sorts such a B-scan below every unsure one, even if it is a hierarchical match.
        """
        is_confident = self.accepted & ~self.unsure
        return self.has_urgent_target & is_confident & ~self._is_urgent(self.predicted)

    def compute_scores(self) -> Scores:
        """The summary that a model card stores."""
        ones = np.ones(len(self.targets))
        metrics = {key: float(value) for key, value in compute_summary_metrics(self, ones).items()}
        return Scores(
            scans=len(ones),
            ece=float(np.nan_to_num(metrics.pop("ece"))),  # not nullable in the stored formats
            error_detection_auc=nan_to_none(metrics.pop("error_detection_auc")),
            missed_disease=nan_to_none(metrics.pop("missed_disease")),
            recall={label: float(value) for label, value in compute_recalls(self, ones).items()},
            **metrics,
        )

    def _is_healthy(self, indices: np.ndarray) -> BoolArray:
        return np.array([name == self.labels.healthy for name in (*self.labels.names, "")])[indices]

    def _is_urgent(self, indices: np.ndarray) -> BoolArray:
        return np.array([self.labels.is_urgent(name) for name in (*self.labels.names, "")])[indices]


def nan_to_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def compute_mean(
    values: np.ndarray, weights: np.ndarray, mask: BoolArray | None = None
) -> np.ndarray:
    included = np.ones(len(values)) if mask is None else mask.astype(float)
    with np.errstate(invalid="ignore"):
        return weights @ np.where(included, values, 0.0) / (weights @ included)


def compute_auc(
    scores: np.ndarray, positive: BoolArray, negative: BoolArray, weights: np.ndarray
) -> np.ndarray:
    """The probability that a positive scores above a negative, with ties counting half."""
    order = np.flatnonzero(negative)[np.argsort(scores[negative])]
    negatives_below = np.insert(weights[..., order].cumsum(-1), 0, 0, axis=-1)
    doubled_wins = sum(
        negatives_below[..., np.searchsorted(scores[order], scores[positive], side)]
        for side in ("left", "right")
    )
    positive_weights = weights[..., positive]
    pair_count = positive_weights.sum(-1) * negatives_below[..., -1]
    with np.errstate(invalid="ignore"):
        return (positive_weights * doubled_wins).sum(-1) / (2 * pair_count)


def get_confidence_bins(confidences: np.ndarray, bin_count: int = ECE_BIN_COUNT) -> np.ndarray:
    return np.minimum((confidences * bin_count).astype(int), bin_count - 1)


def compute_ece(
    confidences: np.ndarray,
    correct: np.ndarray,
    weights: np.ndarray | None = None,
    bin_count: int = ECE_BIN_COUNT,
) -> np.ndarray:
    """The expected calibration error."""
    weights = np.ones(len(correct)) if weights is None else weights
    one_hot_bins = np.eye(bin_count)[get_confidence_bins(confidences, bin_count)]
    residuals = one_hot_bins * (confidences - correct)[:, None]
    with np.errstate(invalid="ignore"):
        return np.abs(weights @ residuals).sum(-1) / weights.sum(-1)


def compute_recalls(scored: ScoredPredictions, weights: np.ndarray) -> dict[str, np.ndarray]:
    correct = scored.correct
    return {
        label: compute_mean(correct, weights, scored.targets == index)
        for label, index in scored.present_labels.items()
    }


def compute_summary_metrics(
    scored: ScoredPredictions, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """The keys are fields of `Scores`."""
    correct, accepted = scored.correct, scored.accepted
    errors = accepted & ~correct
    return {
        "accuracy": compute_mean(correct, weights),
        "balanced_accuracy": np.nanmean(list(compute_recalls(scored, weights).values()), axis=0),
        "ece": compute_ece(scored.confidence, correct, weights * accepted),
        "error_detection_auc": compute_auc(scored.confidence, correct, errors, weights),
        "unsure": compute_mean(scored.unsure, weights),
        "refused": compute_mean(~accepted, weights),
        "missed_disease": compute_mean(scored.missed_disease, weights, scored.has_diseased_target),
    }


def analyze_examples(
    classifier: Classifier,
    examples: list[Example],
    reporter: ProgressReporter | None = None,
    stage: str = "Scoring",
    outputs: tuple[str, ...] = (),
) -> list[BScanResult]:
    """The results that `octviewer analyze` gives, with the named network `outputs`."""
    if unknown := {example.label for example in examples} - set(classifier.card.labels.names):
        raise InputError(f"the model does not have these labels: {', '.join(sorted(unknown))}")
    reporter = reporter or ProgressReporter(None, bars=True)
    paths = (example.path for example in reporter.track(examples, stage))
    return list(AnalysisService(classifier).analyze_files(paths, outputs=outputs))


def match_examples(results: list[BScanResult], examples: list[Example]) -> list[Example]:
    """The example of each result of `analyze_examples`: a file's B-scans share its example."""
    example_indices = np.cumsum([result.bscan_id.frame == 0 for result in results]) - 1
    return [examples[index] for index in example_indices]


def score_by_source(
    examples: list[Example], results: list[BScanResult], labels: Labels
) -> dict[str, Scores]:
    """The scores of `all` B-scans, then of each named source."""
    rows = match_examples(results, examples)
    scored = ScoredPredictions.from_predictions(
        [row.label for row in rows], [result.prediction for result in results], labels
    )
    masks = get_group_masks([row.source for row in rows])
    by_source = {source: scored[mask].compute_scores() for source, mask in masks.items()}
    return {"all": scored.compute_scores()} | by_source


def get_group_masks(names: Sequence[str]) -> dict[str, BoolArray]:
    """The rows of each distinct name, except the empty one."""
    column = np.array(names)
    return {name: column == name for name in sorted(set(names) - {""})}
