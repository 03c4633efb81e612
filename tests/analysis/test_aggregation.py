from itertools import repeat
from pathlib import Path

import pytest
from msgspec.structs import replace

from octviewer.analysis.service import AnalysisService
from octviewer.classification.aggregation import SecondOpinion, aggregate_predictions
from octviewer.classification.bundle import load_classifier_bundle, load_second_opinion_bundle
from octviewer.classification.results import (
    BScanId,
    BScanResult,
    Prediction,
    Status,
    VolumeInfo,
    group_by_volume,
)
from octviewer.presentation.bscan_figure import BScanFigure
from octviewer.presentation.formatting import format_headline
from octviewer.presentation.worklist import Worklist, invalidate_review, iter_unsegmented_files
from octviewer.scans.discovery import find_scans
from octviewer.segmentation.fluid import FluidScore
from octviewer.storage.annotations import Annotations, Review

LETTERS = {".": "NORMAL", "h": "MH", "d": "DME", "r": "DRUSEN", "c": "CNV"}


def build_results(text):
    """A letter for each B-scan: uppercase is unsure, x is unreadable."""
    results = []
    for frame, letter in enumerate(text):
        label, unsure = LETTERS.get(letter.lower()), letter.isupper()
        prediction = label and Prediction(label, 0.6 if unsure else 0.95, 0, (), unsure)
        status = Status.UNSURE if unsure else Status.OK if label else Status.ERROR
        layout = (VolumeInfo(0, len(text)),)
        results.append(
            BScanResult(BScanId(Path("volume"), frame), status, "", prediction, layout=layout)
        )
    return results


@pytest.mark.parametrize(
    ("text", "status", "label", "key_index", "message"),
    [
        ("." * 9, "ok", "NORMAL", 4, ""),
        ("......h..", "unsure", "MH", 6, "MH on B-scan 7"),
        (".ddhhdd..", "ok", "MH", 4, "MH on B-scans 4–5; DME on B-scans 2–3, 6–7"),
        ("rrrrcrr..", "unsure", "DRUSEN", 3, "CNV on B-scan 5; DRUSEN on B-scans 1–4, 6–7"),
        ("r" * 12 + "dd", "unsure", "DRUSEN", 7, "DME on B-scans 13–14; DRUSEN on B-scans 1–12"),
        ("....x....", "unsure", "NORMAL", 4, "no prediction on B-scan 5"),
        (".DD......", "unsure", "NORMAL", 1, "a low-confidence finding on B-scans 2–3"),
        (
            "CCCrr",
            "unsure",
            "DRUSEN",
            3,
            "DRUSEN on B-scans 4–5; a low-confidence finding on B-scans 1–3",
        ),
        ("xxxrr", "unsure", "DRUSEN", 3, "DRUSEN on B-scans 4–5; no prediction on B-scans 1–3"),
        ("xxx", "error", None, 0, ""),
    ],
)
def test_aggregate_predictions_label_pattern_gives_expected_summary(
    classifier, text, status, label, key_index, message
):
    prediction = aggregate_predictions(build_results(text), classifier.card.labels)
    assert (prediction.status, prediction.label, prediction.message) == (status, label, message)
    assert prediction.key_result.bscan_index == key_index


def test_aggregate_predictions_support_counts_listed_bscans(classifier):
    prediction = aggregate_predictions(build_results("Cccc.C"), classifier.card.labels)
    assert (prediction.support, prediction.message) == (3, "CNV on B-scans 2–4")


def test_aggregate_predictions_bscan_messages_are_listed(classifier):
    results = build_results("dd.")
    results[1] = replace(results[1], message="epiretinal membrane")
    prediction = aggregate_predictions(results, classifier.card.labels)
    assert prediction.message == "DME on B-scans 1–2; epiretinal membrane on B-scan 2"


def test_volume_priority_one_urgent_bscan_uses_its_label(classifier):
    labels = classifier.card.labels
    prediction = aggregate_predictions(build_results("rrrhrrr"), labels)
    assert prediction.get_priority(labels) == labels.urgency.index("MH")


def test_aggregate_predictions_real_volumes_match_diagnoses(classifier, real_data):
    paths = find_scans([real_data / "heyex_xml", real_data / "vol"])
    results = AnalysisService(classifier).analyze_files(paths)
    labels = classifier.card.labels
    amd, healthy, circle, line = (
        aggregate_predictions(group, labels) for group in group_by_volume(results)
    )
    assert amd.label in labels.get_group("AMD")
    assert (healthy.status, healthy.label, line.label) == ("ok", "NORMAL", "NORMAL")
    assert circle.status == "not_oct"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("CNV", "CNV", False),
        ("CNV", "AMD", False),
        ("DR", "DME", False),
        ("CNV", "DRUSEN", True),
        ("NORMAL", None, True),
        ("CUSTOM LABEL", "NORMAL", False),
    ],
)
def test_second_opinion_contradicts_only_outside_hierarchy(classifier, first, second, expected):
    assert SecondOpinion(classifier.card.labels, second).contradicts(first) == expected


@pytest.mark.parametrize(("primary", "expected"), [("physiospeck", "psf"), ("psf", "physiospeck")])
def test_load_second_opinion_bundle_shipped_model_returns_the_other(primary, expected):
    assert load_second_opinion_bundle(load_classifier_bundle(primary)).card.name == expected


def add_fluid(results, labels, irf_scores, srf_scores=None):
    """Each B-scan's most probable urgent label is CSR."""
    probabilities = [{"NORMAL": 0.6, "DRUSEN": 0.3, "CSR": 0.1}.get(n, 0) for n in labels.names]
    return [
        replace(
            result,
            prediction=replace(result.prediction, probabilities=tuple(probabilities)),
            fluid=FluidScore(irf, srf),
        )
        for result, irf, srf in zip(results, irf_scores, srf_scores or repeat(0), strict=False)
    ]


@pytest.mark.parametrize(
    ("text", "irf_scores", "fluid_text"),
    [
        (".", [1], "IRF"),
        ("r", [1], "IRF"),
        (".....", [0, 1, 2, 0, 0], "IRF on B-scans 2–3"),
        ("rrrrr", [0, 0, 0, 0, 3], "IRF on B-scan 5"),
    ],
)
def test_aggregate_predictions_clear_fluid_replaces_deferrable_label(
    classifier, text, irf_scores, fluid_text
):
    labels = classifier.card.labels
    prediction = aggregate_predictions(add_fluid(build_results(text), labels, irf_scores), labels)
    assert (prediction.status, prediction.label, prediction.fluid) == ("unsure", "CSR", ("IRF",))
    assert prediction.get_priority(labels) == labels.urgency.index("CSR")
    assert prediction.key_result.fluid.irf == max(irf_scores)
    reason = f"fluid ({fluid_text}), although the classifier predicts {LETTERS[text[0]]}"
    assert prediction.message.startswith(reason)
    assert format_headline(prediction) == "CSR, fluid, unsure"


@pytest.mark.parametrize("irf_scores", [[0.9], [0, 2, 0, 2, 0], [0.9] * 5])
def test_aggregate_predictions_small_or_isolated_fluid_keeps_normal(classifier, irf_scores):
    labels = classifier.card.labels
    results = add_fluid(build_results("." * len(irf_scores)), labels, irf_scores)
    prediction = aggregate_predictions(results, labels)
    assert (prediction.status, prediction.label, prediction.message) == ("ok", "NORMAL", "")


def test_aggregate_predictions_urgent_label_with_fluid_only_adds_message(classifier):
    labels = classifier.card.labels
    results = add_fluid(build_results("dd."), labels, [1, 1, 0], [0, 0, 5])
    prediction = aggregate_predictions(results, labels)
    assert (prediction.status, prediction.label, prediction.overridden_label) == ("ok", "DME", None)
    assert prediction.message.endswith("; fluid (IRF on B-scans 1–2 and SRF on B-scan 3)")


def test_aggregate_predictions_fluid_without_urgent_labels_is_not_healthy(classifier):
    labels = classifier.card.labels.restrict_to(["NORMAL", "DRUSEN"])
    prediction = aggregate_predictions(add_fluid(build_results("."), labels, [1]), labels)
    assert prediction.label == "DRUSEN"
    assert prediction.get_priority(labels) == labels.urgency.index("unsure")


@pytest.mark.parametrize(
    ("text", "irf_score", "label", "model_label", "is_outdated"),
    [
        (".", 1, "NORMAL", "NORMAL", True),
        ("d", 1, "DRUSEN", "DRUSEN", True),  # an earlier model's prediction
        ("d", 0, "NORMAL", "NORMAL", False),
        (".", 1, "NORMAL", "CSR", False),
        (".", 1, "CNV", "CNV", False),
    ],
)
def test_invalidate_review_only_non_urgent_agreement_with_fluid_is_outdated(
    classifier, text, irf_score, label, model_label, is_outdated
):
    labels = classifier.card.labels
    prediction = aggregate_predictions(add_fluid(build_results(text), labels, [irf_score]), labels)
    annotations = Annotations(review=Review(label, model_label, "model", 0))
    assert (invalidate_review(annotations, prediction, labels).review is None) == is_outdated


def test_iter_unsegmented_files_yields_non_urgent_first_and_skips_segmented(classifier):
    labels = classifier.card.labels
    results = [
        *build_results("d"),
        *build_results("r"),
        *add_fluid(build_results("."), labels, [0]),
    ]
    paths = [Path(name) for name in ("urgent", "non-urgent", "segmented")]
    worklist = Worklist(labels)
    worklist.add_files(paths)
    for path, result in zip(paths, results, strict=True):
        worklist.record_result(replace(result, bscan_id=BScanId(path)))
    assert list(iter_unsegmented_files(worklist.items, labels)) == [paths[1], paths[0]]


@pytest.mark.parametrize(("irf_score", "suffix"), [(0.9, "95%"), (1, "95%, with fluid")])
def test_figure_title_states_clear_fluid(classifier, irf_score, suffix):
    [result] = add_fluid(build_results("."), classifier.card.labels, [irf_score])
    figure = BScanFigure(
        result=result, rgb=None, caption="", heatmap_rgb=None, heatmap_caption="", retina_rows=None
    )
    assert figure.format_title() == f"B-scan 1 of 1: NORMAL, {suffix}"
