"""Titles and number formats of the metrics, shared by the report, the window and the terminal."""

from trainer.evaluation.metrics import Estimate, ModelMetrics, OverallMetrics

OVERALL_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "exact_accuracy": "Exact-label accuracy",
    "macro_precision": "Precision, macro",
    "weighted_precision": "Precision, weighted",
    "macro_f1": "F1, macro",
    "weighted_f1": "F1, weighted",
    "macro_specificity": "Specificity, macro",
    "macro_auc": "AUC, macro",
    "micro_auc": "AUC, micro",
    "ece": "ECE",
    "error_detection_auc": "Error-detection AUC",
    "unsure": "Unsure",
    "refused": "No prediction",
    "missed_disease": "Missed disease",
    "under_triage": "Under-triage",
}
"""The overall metrics that the report lists, in order."""
_TITLES = OVERALL_TITLES | {
    "scans": "B-scans",
    "f1": "F1",
    "auc": "AUC",
    "max_probability": "Maximum probability",
    "temperature": "Temperature scaling",
    "dropout": "MC dropout",
    "brier": "Brier score",
    "nll": "NLL",
    "entropy_right": "Entropy, correct",
    "entropy_wrong": "Entropy, incorrect",
    "above_ilm": "Above the ILM",
    "below_bruch": "Below Bruch’s membrane",
    "hottest": "Heatmap mask",
    "random": "Random mask",
    "hit": "Hit rate",
    "chance": "Chance level",
    "inside": "Peak in lesion",
    "distance_px": "Mean distance, pixels",
    "edge_pearson": "Edge, Pearson r",
    "attenuation_spearman": "Attenuation, Spearman ρ",
    "quality_spearman": "Quality, Spearman ρ",
}
_MIN_PATIENTS_PER_LABEL = 10
_DECIMAL_METRICS = {"auc", "ece", "brier", "nll", "entropy", "pearson", "spearman"}


def format_title(key: str) -> str:
    return _TITLES.get(key, key.replace("_", " ").capitalize())


def format_value(value: float | None, key: str, unit: str = "%") -> str:
    """Proportions are in percent, followed by `unit`."""
    if value is None:
        return "–"
    if key.endswith("_px"):
        return f"{value:.0f}"
    is_decimal = not _DECIMAL_METRICS.isdisjoint(key.split("_"))
    return (f"{value:z.3f}" if is_decimal else f"{100 * value:z.1f}{unit}").replace("-", "−")


def format_interval(estimate: Estimate, key: str) -> str:
    if estimate.low is None:
        return ""
    return " to ".join(format_value(limit, key, unit="") for limit in (estimate.low, estimate.high))


def format_summary(metrics: OverallMetrics) -> str:
    key = "balanced_accuracy"
    value = format_value(metrics.balanced_accuracy.value, key)
    interval = format_interval(metrics.balanced_accuracy, key) or "no interval"
    summary = f"{metrics.scans} scans, balanced accuracy {value} ({interval})"
    if metrics.under_triage.value is None:
        return summary
    return f"{summary}, {metrics.under_triaged_scans} under-triaged"


def format_sample_size_warning(model: ModelMetrics) -> str:
    """Empty if every label has enough patients."""
    labels = [
        label for label, row in model.by_class.items() if row.patients < _MIN_PATIENTS_PER_LABEL
    ]
    if not labels:
        return ""
    subject = f"Fewer than {_MIN_PATIENTS_PER_LABEL} patients have {', '.join(labels)}"
    return f"{subject}, so the confidence intervals are approximate."
