"""The statistics, against the papers' tables, reference libraries and simulations."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import binom, binomtest, spearmanr, ttest_rel
from sklearn import metrics

from octviewer.classification.card import Calibration
from octviewer.classification.labels import Labels
from octviewer.classification.results import make_prediction
from trainer.evaluation.bootstrap import PatientBootstrap
from trainer.evaluation.classification import (
    compute_confusion_matrices,
    compute_overall_metrics,
    estimate_classification,
)
from trainer.evaluation.comparison import (
    compute_clustered_mcnemar_p,
    run_paired_tests,
    run_two_way_anova,
)
from trainer.evaluation.predictions import sample_balanced_rows
from trainer.evaluation.surrogates import compute_rank_correlation
from trainer.evaluation.uncertainty import compute_risk_coverage, estimate_uncertainty_metrics
from trainer.scoring import ScoredPredictions

NAMES = "CNV", "DME", "DRUSEN", "NORMAL"
FLAT_LABELS = Labels(NAMES, urgency=(*NAMES, "unsure"), healthy="NORMAL")
GROUPED_LABELS = Labels(
    (*NAMES, "AMD"),
    {"AMD": ("DRUSEN", "CNV")},
    ("CNV", "DME", "AMD", "unsure", "DRUSEN", "NORMAL"),
    "NORMAL",
)


def score_probabilities(targets, probabilities, labels=FLAT_LABELS):
    calibration = Calibration(1, 0.6, 0.6)
    predictions = [
        None if row is None else make_prediction(np.array(row), labels, calibration)
        for row in probabilities
    ]
    return ScoredPredictions.from_predictions(list(targets), predictions, labels)


def score_labels(targets, predicted, labels=FLAT_LABELS):
    one_hot = [label and [name == label for name in labels.names] for label in predicted]
    return score_probabilities(targets, one_hot, labels)


def create_bootstrap(patient_count):
    """One B-scan for each patient."""
    return PatientBootstrap(np.arange(patient_count), seed=0)


def test_classification_physiospeck_confusion_matrix_reproduces_paper_tables():
    targets = np.repeat(NAMES, 250).tolist()
    predicted = ["DME"] * 5 + targets[5:500] + ["CNV"] * 5 + targets[505:]
    result = estimate_classification(score_labels(targets, predicted), create_bootstrap(1000))
    accuracy = result.overall.accuracy
    assert accuracy.value == pytest.approx(0.99)
    assert (accuracy.low, accuracy.high) == pytest.approx((0.983, 0.996), abs=0.002)
    assert result.overall.weighted_precision.value == pytest.approx(0.9901, abs=5e-5)
    table = [[r.precision.value, r.recall.value, r.f1.value] for r in result.by_class.values()]
    expected = [[0.98, 0.98, 0.98], [0.9804, 1, 0.9901], [1, 0.98, 0.9899], [1, 1, 1]]
    np.testing.assert_allclose(table, expected, atol=5e-5)


def test_paired_tests_one_bscan_per_patient_reproduce_physiospeck_table_7():
    discordant_counts = [(61, 2), (39, 3), (26, 3), (23, 3), (19, 4), (16, 5), (11, 5)]

    def score_with_errors(rows):
        return score_labels(["CNV"] * 100, ["DME" if row in rows else "CNV" for row in range(100)])

    models = {"first": score_with_errors(range(10))}
    models |= {f"{b}, {c}": score_with_errors(range(c, 10 + b)) for b, c in discordant_counts}
    tests = run_paired_tests(models, create_bootstrap(100))
    assert [(test.only_first_right, test.only_other_right) for test in tests] == discordant_counts
    unadjusted = [4.37e-16, 5.63e-9, 1.52e-5, 8.80e-5, 0.00260, 0.0266, 0.210]
    adjusted = [3.06e-15, 3.38e-8, 7.62e-5, 3.52e-4, 0.00780, 0.05321, 0.21011]
    np.testing.assert_allclose([test.mcnemar_p for test in tests], unadjusted, rtol=0.004)
    np.testing.assert_allclose([test.holm_p for test in tests], adjusted, rtol=0.004)
    assert tests[0].difference["accuracy"].value == pytest.approx(0.59)
    assert tests[0].difference["accuracy"].low > 0 > tests[-1].difference["accuracy"].low


def test_paired_tests_repeated_bscans_of_same_patients_keep_p_value():
    def compute_p_value(repeat_count):
        targets = ["CNV"] * 4 * repeat_count
        models = {
            "a": score_labels(targets, targets),
            "b": score_labels(targets, [None] * len(targets)),
        }
        bootstrap = PatientBootstrap(np.arange(4).repeat(repeat_count), seed=0)
        return run_paired_tests(models, bootstrap)[0].mcnemar_p

    assert compute_p_value(20) == compute_p_value(1) == pytest.approx(2 / 2**4)


def test_clustered_mcnemar_unequal_clusters_matches_enumeration():
    rng = np.random.default_rng(0)
    patients = rng.integers(9, size=60)
    first, other = rng.random(60) < 0.8, rng.random(60) < 0.6
    differences = np.bincount(patients, first.astype(int) - other)
    null_sums = np.array(list(product((-1, 1), repeat=9))) @ differences
    expected = np.mean(np.abs(null_sums) >= abs(differences.sum()))
    assert compute_clustered_mcnemar_p(first, other, patients) == pytest.approx(expected)
    assert compute_clustered_mcnemar_p(first, first, patients) == 1


def test_clustered_mcnemar_equal_models_has_nominal_false_positive_rate():
    """30 patients with 20 B-scans each. A model's accuracy varies from patient to patient."""
    rng = np.random.default_rng(0)
    patients = np.arange(30).repeat(20)
    p_values = []
    for _ in range(400):
        first, other = rng.random((2, 600)) < rng.beta(3.6, 0.4, (2, 30)).repeat(20, axis=1)
        clusterings = patients, np.arange(600)
        p_values.append([compute_clustered_mcnemar_p(first, other, ids) for ids in clusterings])
    clustered_rate, unclustered_rate = np.mean(np.array(p_values) < 0.05, axis=0)
    assert 0.02 < clustered_rate < 0.07
    assert unclustered_rate > 0.25


def test_classification_10_of_10_correct_gives_clopper_pearson_interval():
    targets = ["CNV"] * 5 + ["NORMAL"] * 5
    scored = score_labels(targets, targets)
    result = estimate_classification(scored, create_bootstrap(10))
    overall = result.overall
    limit_of_10, limit_of_5 = (binomtest(n, n).proportion_ci().low for n in (10, 5))
    for estimate in (overall.accuracy, overall.balanced_accuracy, overall.macro_auc):
        assert (estimate.low, estimate.high) == pytest.approx((limit_of_10, 1), abs=1e-3)
    assert result.by_class["CNV"].recall.low == pytest.approx(limit_of_5, abs=1e-3)
    assert overall.missed_disease.low == 0
    assert overall.missed_disease.high == pytest.approx(1 - limit_of_5, abs=1e-3)
    [test] = run_paired_tests({"a": scored, "b": scored}, create_bootstrap(10))
    assert test.difference["accuracy"].high == pytest.approx(1 - limit_of_10, abs=1e-3)


def test_precision_label_never_predicted_has_wide_interval():
    scored = score_labels(["CNV", "DME"] * 5, ["CNV"] * 10)
    precision = estimate_classification(scored, create_bootstrap(10)).by_class["DME"].precision
    assert precision.value == precision.low == 0
    assert precision.high > 0.9


def test_balanced_accuracy_rare_class_without_errors_has_wide_interval():
    targets = ["CNV"] * 3 + ["NORMAL"] * 200
    result = estimate_classification(score_labels(targets, targets), create_bootstrap(203))
    assert result.overall.balanced_accuracy.low < 0.7 < 0.98 < result.overall.accuracy.low


@pytest.mark.parametrize("patient_count", [10, 30])
def test_interval_of_proportion_any_true_value_has_nominal_coverage(patient_count):
    successes = np.arange(patient_count + 1)
    columns = {count: (np.arange(patient_count) < count).astype(float) for count in successes}
    estimates = create_bootstrap(patient_count).estimate_means(columns).values()
    low, high = np.array([(estimate.low, estimate.high) for estimate in estimates]).T
    for p in np.linspace(0.01, 0.99, 99):
        assert binom.pmf(successes, patient_count, p) @ ((low <= p) & (p <= high)) > 0.93


def test_interval_repeated_bscans_of_same_patients_is_unchanged():
    correct = (np.arange(30) % 4 > 0).astype(float)
    single = create_bootstrap(30).estimate_means({"accuracy": correct})
    bootstrap = PatientBootstrap(np.arange(30).repeat(10), seed=0)
    assert bootstrap.estimate_means({"accuracy": correct.repeat(10)}) == single
    assert single["accuracy"].high - single["accuracy"].low == pytest.approx(0.34, abs=0.04)


def test_interval_single_patient_is_undefined():
    estimate = PatientBootstrap(np.zeros(4), seed=0).estimate_means({"x": np.arange(4.0)})["x"]
    assert (estimate.value, estimate.low, estimate.high) == (1.5, None, None)


def test_metrics_integer_weights_match_sklearn_on_repeated_rows():
    rng = np.random.default_rng(0)
    targets, weights = rng.integers(4, size=80), rng.integers(3, size=80)
    probabilities = rng.multinomial(8, [0.25] * 4, 80) + 2.0 * np.eye(4)[targets] + 1  # with ties
    probabilities /= probabilities.sum(1, keepdims=True)
    scored = score_probabilities(np.array(NAMES)[targets], probabilities)
    actual = compute_overall_metrics(scored, weights[None].astype(float))
    y, p = targets.repeat(weights), probabilities.repeat(weights, axis=0)
    expected = {
        "balanced_accuracy": metrics.balanced_accuracy_score(y, p.argmax(1)),
        "macro_precision": metrics.precision_score(y, p.argmax(1), average="macro"),
        "weighted_f1": metrics.f1_score(y, p.argmax(1), average="weighted"),
        "macro_specificity": np.mean([np.mean(p.argmax(1)[y != k] != k) for k in range(4)]),
        "macro_auc": metrics.roc_auc_score(y, p, multi_class="ovr"),
        "micro_auc": metrics.roc_auc_score(y, p, multi_class="ovr", average="micro"),
        "error_detection_auc": metrics.roc_auc_score(y == p.argmax(1), p.max(1)),
    }
    assert {key: actual[key][0] for key in expected} == pytest.approx(expected)

    uncertainty = estimate_uncertainty_metrics(scored, scored.entropy, create_bootstrap(80))
    squared_errors = (probabilities - np.eye(4)[targets]) ** 2
    assert uncertainty.nll.value == pytest.approx(metrics.log_loss(targets, probabilities))
    assert uncertainty.brier.value == pytest.approx(squared_errors.sum(1).mean())
    columns = probabilities[:, 0], probabilities[:, 1]
    assert compute_rank_correlation(*columns, np.ones(80)) == pytest.approx(spearmanr(*columns)[0])


def test_classification_label_of_group_is_hierarchical_but_not_exact_match():
    targets = ["AMD", "AMD", "CNV", "CNV", "NORMAL", "NORMAL"]
    scored = score_labels(targets, ["DRUSEN", "CNV", "CNV", "AMD", "NORMAL", None], GROUPED_LABELS)
    confusion = compute_confusion_matrices(scored)
    assert confusion.rows == ["CNV", "NORMAL", "AMD"]
    assert confusion.hierarchical == [[1, 0, 0, 0, 1, 0], [0, 0, 0, 1, 0, 1], [0, 0, 0, 0, 2, 0]]
    assert confusion.exact[2] == [1, 0, 1, 0, 0, 0]
    result = estimate_classification(scored, create_bootstrap(6))
    assert result.overall.accuracy.value == pytest.approx(4 / 6)
    assert result.overall.exact_accuracy.value == pytest.approx(2 / 6)
    assert result.by_class["CNV"].precision.value == 1
    assert result.by_class["AMD"].auc.value == 1  # CNV targets are not among its negatives


def test_under_triage_confident_non_urgent_prediction_of_urgent_target_is_counted():
    cnv, dme, drusen, normal, _ = np.eye(5)
    rows = [
        ("AMD", drusen, True),  # although a hierarchical match
        ("AMD", cnv, False),
        ("CNV", normal, True),
        ("CNV", dme, False),  # incorrect, but urgent
        ("CNV", 0.55 * drusen + 0.45 * cnv, False),  # unsure
        ("CNV", None, False),
        ("DRUSEN", normal, False),  # not an urgent target
    ]
    targets, probabilities, expected = zip(*rows, strict=True)
    scored = score_probabilities(targets, probabilities, GROUPED_LABELS)
    assert tuple(scored.under_triaged) == expected
    result = estimate_classification(scored, create_bootstrap(len(rows)))
    assert result.overall.under_triaged_scans == 2
    assert result.overall.under_triage.value == pytest.approx(2 / 6)
    assert (result.by_class["AMD"].recall.value, result.by_class["AMD"].under_triage.value) == (
        1,
        0.5,
    )
    assert result.by_class["DRUSEN"].under_triage.value is None


def test_two_way_anova_two_models_matches_paired_t_test():
    first, other = [0.99, 0.80, 0.91, 0.62, 0.75], [0.97, 0.79, 0.86, 0.60, 0.71]
    anova, t_test = run_two_way_anova({"a": first, "b": other}), ttest_rel(first, other)
    assert anova.model_effect.f == pytest.approx(t_test.statistic**2)
    assert anova.model_effect.p == pytest.approx(t_test.pvalue)
    assert anova.tukey[0].p == pytest.approx(t_test.pvalue, rel=1e-3)
    assert anova.hsd == pytest.approx(np.ptp(t_test.confidence_interval()) / 2, rel=1e-3)
    assert anova.class_effect.p < 0.001
    assert run_two_way_anova({"a": first, "b": first}) is None


def test_risk_coverage_tied_uncertainties_are_included_together():
    errors = np.array([False, False, True, True])
    curve = compute_risk_coverage(np.array([0.1, 0.2, 0.2, 0.9]), errors)
    assert curve.coverage == [0.25, 0.75, 1]
    assert curve.risk == pytest.approx([0, 1 / 3, 0.5])


def test_sample_balanced_rows_rare_label_is_exhausted_and_others_are_equal():
    labels = np.array(["A"] * 50 + ["B"] * 20 + ["C"] * 2)
    rows = sample_balanced_rows(labels, range(72), 12, seed=1)
    assert "".join(labels[rows]) == "AAAAABBBBBCC"
    assert list(rows) == list(sample_balanced_rows(labels, range(72), 12, seed=1))
    assert list(rows) != list(sample_balanced_rows(labels, range(72), 12, seed=2))
