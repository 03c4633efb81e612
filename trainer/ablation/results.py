"""A trial's stored predictions, and a study's tables of metrics. It does not import torch."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np

from octviewer.classification.card import Calibration
from octviewer.classification.labels import Labels
from octviewer.classification.results import make_prediction
from octviewer.core.errors import InputError
from octviewer.export.tables import write_csv
from trainer.ablation.study import Trial
from trainer.evaluation.classification import compute_overall_metrics
from trainer.scoring import ScoredPredictions

TRIAL_RESULT_FILENAME = "predictions.json"
_METRICS = (
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "macro_precision",
    "macro_specificity",
    "macro_auc",
    "ece",
)
_COMPARED_METRICS = "accuracy", "balanced_accuracy"
_SUMMARY_METRICS = (*_METRICS, *(f"{name}_change" for name in _COMPARED_METRICS))


class SplitPredictions(msgspec.Struct):
    """Parallel lists with one entry for each B-scan."""

    files: list[str]
    target_labels: list[str] = msgspec.field(name="truths")
    probabilities: list[list[float]]
    """Calibrated, in the order of the recipe's labels."""


class TrialResult(msgspec.Struct):
    dataset_fingerprint: str = msgspec.field(name="data")
    parameter_count: int = msgspec.field(name="parameters")
    best_epoch: int
    splits: dict[str, SplitPredictions]
    format_version: Literal[1] = 1


def read_trial_result(directory: Path) -> TrialResult | None:
    path = directory / TRIAL_RESULT_FILENAME
    try:
        return msgspec.json.decode(path.read_bytes(), type=TrialResult)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise InputError(f"{path} cannot be read: {error}") from error


class MeanStd(NamedTuple):
    """A statistic is None if there are too few values."""

    mean: float | None
    std: float | None

    @classmethod
    def from_values(cls, values: list[float]) -> Self:
        return cls(
            float(np.mean(values)) if values else None,
            float(np.std(values, ddof=1)) if len(values) > 1 else None,
        )


@dataclass(frozen=True)
class VariantSummary:
    split: str
    variant: str
    seed_count: int
    parameter_count: int
    metrics: dict[str, MeanStd]
    """A `_change` is relative to the first variant's trial with the same seed."""


class StudyResults:
    """Collects the metrics of finished trials, and writes trials.csv and ablation.csv."""

    def __init__(self, trials: list[Trial], output_directory: Path) -> None:
        self._variants = list(dict.fromkeys(trial.variant for trial in trials))
        self._output_directory = output_directory
        self._parameter_counts: dict[str, int] = {}
        self._metrics: dict[tuple[str, str], dict[int, dict[str, float]]] = defaultdict(dict)
        """By split and variant, then by seed."""

    def add_trial(self, trial: Trial, result: TrialResult) -> None:
        self._parameter_counts[trial.variant] = result.parameter_count
        for split, predictions in result.splits.items():
            metrics = _compute_metrics(predictions, trial.recipe.labels)
            self._metrics[split, trial.variant][trial.recipe.seed] = metrics

    def write_tables(self) -> list[VariantSummary]:
        """The validation split comes first, since only it may be used to select a variant."""
        keys = [(split, variant) for split in ("validation", "test") for variant in self._variants]
        trial_rows = (
            (*key, seed, *metrics.values())
            for key in keys
            for seed, metrics in sorted(self._metrics[key].items())
        )
        columns = ["split", "variant", "seed", *_METRICS]
        write_csv(self._output_directory / "trials.csv", columns, trial_rows)

        summaries = [self._summarize(*key) for key in keys if self._metrics[key]]
        summary_rows = (
            (s.split, s.variant, s.seed_count, s.parameter_count, *chain(*s.metrics.values()))
            for s in summaries
        )
        columns = ["split", "variant", "seeds", "parameters"]
        columns += [f"{name}_{suffix}" for name in _SUMMARY_METRICS for suffix in ("mean", "sd")]
        write_csv(self._output_directory / "ablation.csv", columns, summary_rows)
        return summaries

    def _summarize(self, split: str, variant: str) -> VariantSummary:
        by_seed = self._metrics[split, variant]
        reference = self._metrics[split, self._variants[0]]
        paired_seeds = [] if by_seed is reference else sorted(by_seed.keys() & reference.keys())
        columns = [[by_seed[seed][name] for seed in sorted(by_seed)] for name in _METRICS]
        for name in _COMPARED_METRICS:
            columns.append([by_seed[seed][name] - reference[seed][name] for seed in paired_seeds])
        metrics = dict(zip(_SUMMARY_METRICS, map(MeanStd.from_values, columns), strict=True))
        parameter_count = self._parameter_counts[variant]
        return VariantSummary(split, variant, len(by_seed), parameter_count, metrics)


def _compute_metrics(split: SplitPredictions, labels: Labels) -> dict[str, float]:
    probabilities = np.array(split.probabilities)
    predictions = [make_prediction(row, labels, Calibration()) for row in probabilities]
    scored = ScoredPredictions.from_predictions(split.target_labels, predictions, labels)
    metrics = compute_overall_metrics(scored, np.ones(len(predictions)))
    return {name: float(metrics[name]) for name in _METRICS}
