"""Classification metrics, confusion matrices and ROC curves, with hierarchical matching."""

import numpy as np
from sklearn.metrics import confusion_matrix, roc_curve

from octviewer.core.arrays import BoolArray
from trainer.evaluation.bootstrap import PatientBootstrap
from trainer.evaluation.metrics import (
    ClassificationMetrics,
    ClassMetrics,
    ConfusionMatrices,
    Estimate,
    OverallMetrics,
    RocCurve,
)
from trainer.scoring import ScoredPredictions, compute_auc, compute_mean, compute_summary_metrics

_AVERAGED_METRICS = "precision", "recall", "f1", "specificity", "auc"
_Columns = dict[str, np.ndarray]


def compute_class_metrics(scored: ScoredPredictions, weights: np.ndarray) -> dict[str, _Columns]:
    """One-vs-rest metrics of each target label. A label that is never predicted has precision 0."""
    predicted = scored.hierarchical_predicted
    metrics = {}
    for label, index in scored.present_labels.items():
        is_target = scored.targets == index
        is_predicted = predicted == index
        recall = compute_mean(is_predicted, weights, is_target)
        precision = np.nan_to_num(compute_mean(is_target, weights, is_predicted))
        precision = np.where(np.isnan(recall), np.nan, precision)  # absent from a resample
        is_urgent = is_target & scored.has_urgent_target
        metrics[label] = {
            "accuracy": compute_mean(is_target == is_predicted, weights),
            "precision": precision,
            "recall": recall,
            "f1": 2 * precision * recall / np.maximum(precision + recall, 1e-30),
            "specificity": compute_mean(~is_predicted, weights, ~is_target),
            "auc": compute_auc(*_split_one_vs_rest(scored, index), weights),
            "under_triage": compute_mean(scored.under_triaged, weights, is_urgent),
        }
    return metrics


def compute_overall_metrics(
    scored: ScoredPredictions, weights: np.ndarray, by_class: dict[str, _Columns] | None = None
) -> _Columns:
    """`by_class` avoids repeating `compute_class_metrics`. The keys are OverallMetrics' fields."""
    by_class = by_class or compute_class_metrics(scored, weights)
    metrics = compute_summary_metrics(scored, weights)
    indices = scored.present_labels.values()
    support = np.array([weights @ (scored.targets == index) for index in indices])
    for name in _AVERAGED_METRICS:
        values = np.array([class_metrics[name] for class_metrics in by_class.values()])
        for average, class_weights in (("macro", support > 0), ("weighted", support)):
            defined_weights = class_weights * ~np.isnan(values)
            with np.errstate(invalid="ignore"):
                total = np.nansum(values * defined_weights, 0)
                metrics[f"{average}_{name}"] = total / defined_weights.sum(0)
    tasks = [_split_one_vs_rest(scored, index) for index in indices]
    scores, positive, negative = map(np.concatenate, zip(*tasks, strict=True))
    metrics["micro_auc"] = compute_auc(scores, positive, negative, np.tile(weights, len(tasks)))
    metrics["exact_accuracy"] = compute_mean(scored.targets == scored.predicted, weights)
    metrics["under_triage"] = compute_mean(scored.under_triaged, weights, scored.has_urgent_target)
    return metrics


def count_metric_patients(scored: ScoredPredictions, bootstrap: PatientBootstrap) -> dict[str, int]:
    """For each overall metric but the ECE, the effective number of patients in its denominator."""

    def count_patients(mask: BoolArray) -> int:
        return bootstrap[mask].patient_count

    class_sizes = [count_patients(scored.targets == i) for i in scored.present_labels.values()]
    # In a macro average, a patient of the smallest class has the largest weight.
    macro_size = min(len(class_sizes) * min(class_sizes), bootstrap.patient_count)
    names = ["accuracy", "exact_accuracy", "unsure", "refused", "micro_auc"]
    names += [f"weighted_{name}" for name in _AVERAGED_METRICS]
    errors = scored.accepted & ~scored.correct
    return dict.fromkeys(names, bootstrap.patient_count) | {
        **{f"macro_{name}": macro_size for name in _AVERAGED_METRICS},
        "macro_specificity": bootstrap.patient_count,
        "balanced_accuracy": macro_size,
        "error_detection_auc": min(count_patients(scored.correct), count_patients(errors)),
        "missed_disease": count_patients(scored.has_diseased_target),
        "under_triage": count_patients(scored.has_urgent_target),
    }


def estimate_classification(
    scored: ScoredPredictions, bootstrap: PatientBootstrap
) -> ClassificationMetrics:
    def compute_metrics(weights: np.ndarray) -> dict[tuple[str, str], np.ndarray]:
        by_class = compute_class_metrics(scored, weights)
        return _flatten({"": compute_overall_metrics(scored, weights, by_class)} | by_class)

    masks = {label: scored.targets == index for label, index in scored.present_labels.items()}
    patient_counts = {"": count_metric_patients(scored, bootstrap)}
    for label, index in scored.present_labels.items():
        positives = bootstrap[masks[label]].patient_count
        negatives = bootstrap[~masks[label]].patient_count
        patient_counts[label] = dict.fromkeys(("recall", "f1", "under_triage"), positives) | {
            "accuracy": bootstrap.patient_count,
            "precision": max(bootstrap[scored.hierarchical_predicted == index].patient_count, 1),
            "specificity": negatives,
            "auc": min(positives, negatives),
        }
    estimates: dict[str, dict[str, Estimate]] = {label: {} for label in patient_counts}
    for key, estimate in bootstrap.estimate(compute_metrics, _flatten(patient_counts)).items():
        estimates[key[0]][key[1]] = estimate

    def build_metrics[T: (OverallMetrics, ClassMetrics)](
        metrics_type: type[T], label: str, mask: BoolArray
    ) -> T:
        return metrics_type(
            scans=int(mask.sum()),
            patients=bootstrap[mask].patient_count,
            under_triaged_scans=int(scored.under_triaged[mask].sum()),
            **estimates[label],
        )

    return ClassificationMetrics(
        overall=build_metrics(OverallMetrics, "", np.ones(len(scored.targets), bool)),
        by_class={label: build_metrics(ClassMetrics, label, mask) for label, mask in masks.items()},
    )


def compute_confusion_matrices(scored: ScoredPredictions) -> ConfusionMatrices:
    rows = list(scored.present_labels.values())
    columns = np.arange(len(scored.labels.names) + 1)
    hierarchical, exact = (
        confusion_matrix(scored.targets, predicted, labels=columns)[rows].tolist()
        for predicted in (scored.hierarchical_predicted, scored.predicted)
    )
    column_labels = [*scored.labels.names, None]
    return ConfusionMatrices(list(scored.present_labels), column_labels, hierarchical, exact)


def compute_roc_curves(scored: ScoredPredictions) -> dict[str, RocCurve]:
    curves = {}
    for label, index in scored.present_labels.items():
        scores, positive, negative = _split_one_vs_rest(scored, index)
        if negative.any():
            mask = positive | negative
            false_positive_rates, true_positive_rates, _ = roc_curve(positive[mask], scores[mask])
            curves[label] = RocCurve(false_positive_rates.tolist(), true_positive_rates.tolist())
    return curves


def _split_one_vs_rest(
    scored: ScoredPredictions, index: int
) -> tuple[np.ndarray, BoolArray, BoolArray]:
    """Scores, positives and negatives. A target that shares a correct prediction is neither."""
    matches = scored.labels.get_match_matrix()
    is_disjoint = ~(matches & matches[index]).any(1)
    scores = scored.probabilities @ matches[index]
    return scores, scored.targets == index, is_disjoint[scored.targets]


def _flatten[T](tables: dict[str, dict[str, T]]) -> dict[tuple[str, str], T]:
    return {(label, name): table[name] for label, table in tables.items() for name in table}
