"""Significance tests between models on one data set, and between two data sets for one model."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import binom, studentized_range
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests

from trainer.evaluation.bootstrap import PatientBootstrap, compute_estimate
from trainer.evaluation.classification import (
    compute_class_metrics,
    compute_overall_metrics,
    count_metric_patients,
)
from trainer.evaluation.metrics import (
    Anova,
    AnovaEffect,
    Estimate,
    GeneralizationGap,
    PairedTest,
    TukeyPair,
)
from trainer.evaluation.predictions import ModelPredictions
from trainer.scoring import ScoredPredictions, compute_summary_metrics

_PAIRED_METRICS = "accuracy", "balanced_accuracy"
_ANOVA_METRICS = "accuracy", "precision", "recall", "f1", "specificity"


def run_paired_tests(
    models: Mapping[str, ScoredPredictions], bootstrap: PatientBootstrap
) -> list[PairedTest]:
    """Compare the first model with each of the others."""
    (_, first), *others = models.items()
    p_values = [
        compute_clustered_mcnemar_p(first.correct, other.correct, bootstrap.patients)
        for _, other in others
    ]
    holm_p_values = multipletests(p_values, method="holm")[1].tolist()
    return [
        PairedTest(
            model=name,
            only_first_right=int((first.correct & ~other.correct).sum()),
            only_other_right=int((other.correct & ~first.correct).sum()),
            difference=_estimate_differences(first, other, bootstrap),
            mcnemar_p=p_value,
            holm_p=holm_p_value,
        )
        for (name, other), p_value, holm_p_value in zip(
            others, p_values, holm_p_values, strict=True
        )
    ]


def compute_clustered_mcnemar_p(
    first_correct: np.ndarray, other_correct: np.ndarray, patients: np.ndarray
) -> float:
    """The two-sided p-value of the exact permutation test that swaps the models by patient.

    Under the null hypothesis, each patient's difference in correct B-scans has a random sign.
    With one B-scan for each patient, this is McNemar's exact test.
    """
    patient_indices = np.unique(patients, return_inverse=True)[1]
    differences = np.bincount(patient_indices, first_correct.astype(int) - other_correct)
    differences = differences[differences != 0].astype(int)
    # The null distribution of the sum of the positive differences.
    distribution = np.ones(1)
    for size, count in zip(*np.unique(np.abs(differences), return_counts=True), strict=True):
        term = np.zeros(size * count + 1)
        term[::size] = binom.pmf(np.arange(count + 1), count, 0.5)
        distribution = np.convolve(distribution, term)
    smaller_sum = min(differences[differences > 0].sum(), -differences[differences < 0].sum())
    return min(2 * float(distribution[: smaller_sum + 1].sum()), 1.0)


def _estimate_differences(
    first: ScoredPredictions, other: ScoredPredictions, bootstrap: PatientBootstrap
) -> dict[str, Estimate]:
    def compute_differences(weights: np.ndarray) -> dict[str, np.ndarray]:
        first_metrics = compute_summary_metrics(first, weights)
        other_metrics = compute_summary_metrics(other, weights)
        return {name: first_metrics[name] - other_metrics[name] for name in _PAIRED_METRICS}

    patient_counts = count_metric_patients(first, bootstrap)
    return bootstrap.estimate(compute_differences, patient_counts, minimum=-1)


def analyze_variance(models: Mapping[str, ScoredPredictions]) -> dict[str, Anova | None]:
    """An ANOVA for each per-class metric. Empty with fewer than two classes."""
    tables = {
        name: compute_class_metrics(scored, np.ones(len(scored.targets)))
        for name, scored in models.items()
    }
    labels = list(next(iter(tables.values())))
    if len(labels) < 2:
        return {}
    return {
        metric: run_two_way_anova(
            {name: [float(tables[name][label][metric]) for label in labels] for name in tables}
        )
        for metric in _ANOVA_METRICS
    }


def run_two_way_anova(values_by_model: Mapping[str, list[float]]) -> Anova | None:
    """Model by class, without replication. None if the residual variance is 0.

    Tukey's HSD is equation 11 of the PSF-Net paper. The libraries implement the one-way test,
    which would count the differences between classes as error.
    """
    wide = pd.DataFrame(values_by_model)
    long = pd.DataFrame(
        [(*index, value) for index, value in np.ndenumerate(wide.to_numpy())],
        columns=["label", "model", "value"],
    )
    fit = ols("value ~ C(model) + C(label)", long).fit()
    if fit.mse_resid < 1e-20:
        return None
    table = anova_lm(fit)
    model_effect, class_effect = (
        AnovaEffect(float(table["F"][term]), float(table["PR(>F)"][term]))
        for term in ("C(model)", "C(label)")
    )
    means = wide.mean()
    standard_error = np.sqrt(fit.mse_resid / len(wide))
    distribution = studentized_range(len(means), fit.df_resid)
    pairs = []
    for first, second in combinations(values_by_model, 2):
        difference = float(means[first] - means[second])
        p_value = float(distribution.sf(abs(difference) / standard_error))
        pairs.append(TukeyPair((first, second), difference, p_value))
    return Anova(model_effect, class_effect, float(distribution.ppf(0.95) * standard_error), pairs)


def estimate_generalization_gap(
    primary: ModelPredictions, external: ModelPredictions
) -> GeneralizationGap:
    """The two data sets are resampled independently."""
    bootstrap = replace(external.bootstrap, seed=primary.bootstrap.seed + 1)
    primary_values = primary.bootstrap.resample(partial(compute_overall_metrics, primary.scored))
    external_values = bootstrap.resample(partial(compute_overall_metrics, external.scored))
    primary_counts = count_metric_patients(primary.scored, primary.bootstrap)
    external_counts = count_metric_patients(external.scored, bootstrap)
    gap = GeneralizationGap(second={}, difference={})
    for name, values in external_values.items():
        count = external_counts.get(name, 0)
        gap.second[name] = compute_estimate(values, count)
        count = min(count, primary_counts.get(name, 0))
        gap.difference[name] = compute_estimate(primary_values[name] - values, count, minimum=-1)
    return gap
