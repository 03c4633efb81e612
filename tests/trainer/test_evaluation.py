import csv
import json
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import msgspec
import numpy as np
import pytest
from pydicom import dcmread

from octviewer.classification.card import Calibration
from octviewer.classification.results import BScanId, BScanResult, Status, make_prediction
from octviewer.cli.arguments import parse_arguments
from octviewer.segmentation.boundaries import LayerBoundaries
from tests.support.commands import read_directory, run_command
from tests.support.writers import SyntheticVolume, write_dicom
from trainer.evaluation import heatmaps, report
from trainer.evaluation.inputs import load_models
from trainer.evaluation.outputs import read_evaluation
from trainer.evaluation.plan import EvaluationPlan, Experiment

RELEASED = Path(__file__).parents[1] / "released"
TOY_BUNDLE = RELEASED / "bundle-1"
"""Its labels are HEALTHY and OEDEMA."""


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def copy_toy_bundle(directory, update_card):
    shutil.copytree(TOY_BUNDLE, directory)
    card = json.loads((directory / "card.json").read_text())
    update_card(card)
    (directory / "card.json").write_text(json.dumps(card))
    return directory


def list_key_paths(value, prefix=""):
    """The dotted path of every key in a JSON value, ignoring list indices."""
    if isinstance(value, list):
        return set().union(*(list_key_paths(item, prefix) for item in value))
    if isinstance(value, dict):
        children = (list_key_paths(item, f"{prefix}.{key}") for key, item in value.items())
        return {prefix}.union(*children)
    return {prefix}


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Return metrics.json and the report. Plots are slow, so they are drawn only on request."""

    def run(*arguments, draw_plots=False):
        with monkeypatch.context() as patch:
            if not draw_plots:
                patch.setattr("trainer.evaluation.plots.render_svg", lambda *_: b"")
            assert run_command("evaluate", "--out", tmp_path / "out", *arguments) == 0
        metrics = json.loads((tmp_path / "out/metrics.json").read_bytes())
        return metrics, (tmp_path / "out/report.html").read_text(encoding="utf-8")

    return run


def test_evaluate_two_models_and_two_datasets_runs_every_experiment(evaluate, data, tmp_path):
    def invert_predictions(card):
        card["labels"]["names"].reverse()
        card["architecture"]["dropout"] = 0

    inverted = copy_toy_bundle(tmp_path / "twin/model", invert_predictions)
    lines = [
        f"{path.relative_to(data)},{path.parent.name},Doe{n // 2},<script>{n % 2},$\\x{n % 2}$"
        for n, path in enumerate(sorted(data.glob("*/*")))
    ]
    manifest = data / "Jane Doe.csv"
    manifest.write_text("\n".join(["file,label,patient,source,scanner", *lines]))
    arguments = "--data", manifest, "--model", TOY_BUNDLE, "--model", inverted, "--against", data
    metrics, html = evaluate(*arguments, "--sample", 4, draw_plots=True)

    first, second = metrics["models"]
    options = "--model", TOY_BUNDLE, "--no-segmentation", "--out", tmp_path / "analysis"
    assert run_command("analyze", data, *options) == 0
    analyzed = read_rows(tmp_path / "analysis/results.csv")
    assert read_rows(tmp_path / "out/results.csv") == analyzed
    correct = [row["label"] == Path(row["path"]).parent.name.upper() for row in analyzed]
    assert metrics["accuracy"] == first["overall"]["accuracy"]["value"] == np.mean(correct)
    assert second["overall"]["accuracy"]["value"] == pytest.approx(12 / 13 - np.mean(correct))
    assert (metrics["refused"], metrics["data"]["first"]["patients"]) == (1 / 13, 7)
    assert metrics["by_source"].keys() == first["by_source"].keys() == {"<script>0", "<script>1"}
    released_metrics = json.loads((RELEASED / "evaluation-1/metrics.json").read_bytes())
    missing_keys = list_key_paths(released_metrics) - list_key_paths(metrics)
    assert not missing_keys

    methods = first["uncertainty"]
    assert methods["temperature"]["ece"]["value"] == pytest.approx(metrics["ece"])
    assert methods["ensemble"]["nll"]["value"] == pytest.approx(np.log(2))
    assert methods["dropout"]["nll"] != methods["entropy"]["nll"] != methods["temperature"]["nll"]
    assert (first["skipped"], list(second["skipped"])) == ({}, ["dropout"])
    [paired] = metrics["comparison"]["paired"]
    assert paired["only_first_right"] == sum(correct) == 12 - paired["only_other_right"]
    gap = metrics["gap"][first["name"]]["difference"]["accuracy"]
    assert gap["low"] < gap["value"] == 0 < gap["high"]

    assert metrics["method"]["sample"] == {"HEALTHY": 2, "OEDEMA": 2}
    assert [len(sweep["steps"]) for sweep in first["robustness"]["corrupted"].values()] == [3] * 4
    assert first["heatmaps"]["masking"]["overall"]["scans"] == 4
    assert len(first["embedding"]["x"]) == 12
    assert len(first["surrogates"]) == 3
    assert first["cost"]["gflops"] == 2 * first["cost"]["gmacs"] > 0
    assert [batch["size"] for batch in first["cost"]["timing"]["batches"]] == [1, 8, 32]
    assert len(first["gallery"]) + len(second["gallery"]) == 12

    text = re.sub(r'"data:[^"]*"', "", html) + json.dumps(metrics)
    assert not re.search(rf"Doe|\.bmp|broken|{tmp_path.name}", text)
    assert not re.search(r'<script|(src|href)="(?!data:|#)', html)
    assert len(read_rows(tmp_path / "out/predictions.csv")) == 4 * 13
    evaluation = read_evaluation(tmp_path / "out")
    unreadable = evaluation.get_cell_paths(second["name"], "OEDEMA", None, exact=False)
    assert unreadable == [data / "oedema/broken.png"]


def test_read_evaluation_release_0_3_output_keeps_every_value():
    evaluation = read_evaluation(RELEASED / "evaluation-1")
    metrics = evaluation.metrics
    assert metrics.models[0].overall.under_triage.value is None
    encoded = json.loads(msgspec.json.encode(metrics))
    for model in encoded["models"]:
        for table in (model["overall"], *model["by_class"].values()):
            del table["under_triage"], table["under_triaged_scans"]
    assert encoded == json.loads((RELEASED / "evaluation-1/metrics.json").read_bytes())
    paths = evaluation.get_cell_paths(metrics.models[0].name, "OEDEMA", None, exact=True)
    assert paths == [Path("data/oedema/broken.png")]


def test_evaluate_under_triaged_hierarchical_match_is_reported(evaluate, data, tmp_path, capsys):
    def make_healthy_match_oedema(card):
        card["labels"] |= {
            "families": {"OEDEMA": ["HEALTHY"]},
            "urgency": ["OEDEMA", "unsure", "HEALTHY"],
        }
        card["calibration"] |= {"unsure_below": 0, "healthy_unsure_below": 0}

    bundle = copy_toy_bundle(tmp_path / "model", make_healthy_match_oedema)
    (data / "labels.csv").write_text("file,label\noedema/0.bmp,OEDEMA\nhealthy/0.bmp,OEDEMA")
    arguments = "--data", data / "labels.csv", "--model", bundle, "--experiments", "gallery"
    metrics, html = evaluate(*arguments)
    rows = read_rows(tmp_path / "out/predictions.csv")
    expected = [row["label"] == "HEALTHY" for row in rows]
    count = sum(expected)
    assert [row["under_triaged"] == "1" for row in rows] == expected
    [model] = metrics["models"]
    assert metrics["accuracy"] == 1
    assert model["overall"]["under_triaged_scans"] == len(model["gallery"]) == count > 0
    assert f"{count} of 2 OEDEMA" in html
    assert f"{count} under-triaged" in capsys.readouterr().out


def test_evaluate_unknown_labels_fail_unless_excluded(evaluate, data, tmp_path, capsys):
    (data / "oedema").rename(data / "hole")
    arguments = "--data", data, "--model", TOY_BUNDLE, "--experiments", "gallery"
    assert run_command("evaluate", *arguments, "--out", tmp_path / "out") == 1
    assert "does not have these labels: HOLE" in capsys.readouterr().err

    metrics, _ = evaluate(*arguments, "--shared-labels")
    assert (metrics["scans"], metrics["data"]["first"]["labels_left_out"]) == (6, ["HOLE"])
    (data / "healthy").rename(data / "oedema")
    relabeled, html = evaluate(*arguments, "--shared-labels", "--identifiers")
    assert metrics["accuracy"] + relabeled["accuracy"] == pytest.approx(1)
    assert (".bmp" in html) == (relabeled["accuracy"] < 1)
    assert evaluate(*arguments, "--shared-labels", "--narrow")[0]["accuracy"] == 1


def test_evaluate_no_predictions_writes_report(evaluate, data):
    (data / "labels.csv").write_text("file,label\noedema/broken.png,OEDEMA")
    metrics, html = evaluate("--data", data / "labels.csv", "--model", TOY_BUNDLE, "--skip", "cost")
    assert (metrics["accuracy"], metrics["refused"]) == (0, 1)
    assert metrics["models"][0]["overall"]["ece"]["value"] is None
    assert "no B-scan has a prediction" in html
    assert "Fewer than 10 patients have OEDEMA" in html


def test_evaluate_progress_in_training_directory_is_refused(data, tmp_path, capsys):
    directory = tmp_path / "run"
    directory.mkdir()
    (directory / "progress.json").write_text('{"format_version":1,"stage":"Finished"}')
    (directory / "recipe.json").write_text("{}")
    before = read_directory(directory)
    arguments = "--data", data, "--model", TOY_BUNDLE, "--experiments=none", "--progress"
    assert run_command("evaluate", *arguments, "--out", directory) == 1
    assert "belongs to a training run" in capsys.readouterr().err
    assert read_directory(directory) == before


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
def test_evaluate_non_utf8_names_round_trip(evaluate, data, tmp_path):
    path = (data / "oedema/broken.png").rename(data / os.fsdecode(b"oedema/M\xfcller.png"))
    (data / "healthy").rename(data / os.fsdecode(b"GR\xdcN"))
    arguments = "--data", data, "--model", TOY_BUNDLE, "--shared-labels", "--experiments=none"
    metrics, _ = evaluate(*arguments)
    assert metrics["data"]["first"]["labels_left_out"] == ["GR\\udcdcN"]
    name = metrics["models"][0]["name"]
    evaluation = read_evaluation(tmp_path / "out")
    assert evaluation.get_cell_paths(name, "OEDEMA", None, exact=True) == [path]


def test_evaluate_dicom_series_listed_twice_fails(evaluate, tmp_path, synthetic_bscans, capsys):
    write_dicom(tmp_path / "0.dcm", SyntheticVolume(synthetic_bscans["healthy"][None]))
    instance = dcmread(tmp_path / "0.dcm")
    for index in range(2):
        instance.InstanceNumber = index + 1
        instance.save_as(tmp_path / f"{index}.dcm")
    manifest = tmp_path / "labels.csv"
    arguments = "--data", manifest, "--model", TOY_BUNDLE, "--experiments=none"
    manifest.write_text("file,label\n1.dcm,HEALTHY")
    assert evaluate(*arguments)[0]["scans"] == 2
    manifest.write_text("file,label\n1.dcm,HEALTHY\n0.dcm,OEDEMA")
    assert run_command("evaluate", *arguments, "--out", tmp_path / "out") == 1
    assert "B-scans of one DICOM series" in capsys.readouterr().err


def test_load_models_equal_titles_get_unique_names(tmp_path):
    first = copy_toy_bundle(tmp_path / "a/seed-1/model", lambda card: card.update(name="a"))
    second = copy_toy_bundle(tmp_path / "b/seed-1/model", lambda card: card.update(name="b"))
    paths = tuple(map(str, [first, second, TOY_BUNDLE, TOY_BUNDLE]))
    assert list(load_models(EvaluationPlan(data="", models=paths))) == [
        "a/seed-1/model",
        "b/seed-1/model",
        "released/bundle-1 (3)",
        "released/bundle-1 (4)",
    ]


def test_evaluate_phantom_export_scores_lesion_localization(evaluate, tmp_path):
    dataset = tmp_path / "phantom"
    assert (
        run_command("simulate", "--pathology", "CSR", "NORMAL", "--count=1", "--out", dataset) == 0
    )
    metrics, html = evaluate("--data", dataset, "--experiments", "heatmaps")
    lesions = metrics["models"][0]["heatmaps"]["lesions"]
    assert list(lesions["by_class"]) == ["CSR"]
    assert 0 < lesions["overall"]["chance"]["value"] < 0.5
    assert "Hit rate" in html
    (dataset / "truth.h5").write_text("not HDF5")
    assert heatmaps.read_lesion_mask(BScanId(next(dataset.glob("CSR*.png")))) is None


def test_plan_to_arguments_round_trips_through_parser(tmp_path):
    plan = EvaluationPlan(
        data=str(tmp_path), models=("-a", "b"), experiments=(Experiment.COST,), narrow=True
    )
    options = parse_arguments(["evaluate", *plan.to_arguments(), "--out", "x"])
    assert (options.model, options.experiments) == (["-a", "b"], ["cost"])
    assert (options.narrow, options.identifiers, options.sample) == (True, False, plan.sample)


def test_confidence_drop_heatmap_on_evidence_exceeds_control(classifier):
    """The fake network reads one input pixel, the center of feature map position (2, 5)."""
    card = classifier.card
    height, width = card.preprocessing.shape
    model_input = np.zeros((1, height, width), np.float32)
    model_input[0, 32, 80] = 1
    one_hot = np.eye(len(card.labels.names))

    def run_network(batch, _):
        return {"probabilities": one_hot[(batch[:, 0, 32, 80] < 0.5).astype(int)]}

    def measure_drop(peak_y, peak_x):
        y, x = np.mgrid[: height // 16, : width // 16]
        result = BScanResult(
            BScanId(Path()),
            Status.OK,
            prediction=make_prediction(one_hot[0], card.labels, Calibration()),
            heatmap=np.exp(-np.hypot(y - peak_y, x - peak_x)),
            model_input=model_input,
        )
        fake_classifier = SimpleNamespace(card=card, run_network=run_network)
        return heatmaps.measure_confidence_drop(fake_classifier, result, np.random.default_rng(0))

    assert (measure_drop(2, 5)["hottest"], measure_drop(6, 13)["hottest"]) == (1, 0)
    assert measure_drop(2, 5)["random"] < 0.5


def test_heatmap_metrics_known_peaks_give_hit_and_depth_fractions():
    heatmap = np.zeros((100, 50), np.float32)
    heatmap[65, 10] = 3
    heatmap[5, 10] = 1
    lesion = np.zeros(heatmap.shape, bool)
    lesion[65, 25:] = True
    assert heatmaps.score_pointing_game(heatmap, lesion, ~lesion)["hit"]
    assert not heatmaps.score_pointing_game(np.roll(heatmap, -1, 1), lesion, ~lesion)["hit"]
    boundaries = LayerBoundaries({"ILM": np.full(50, 10.0), "BM": np.full(50, 70.0)})
    fractions = heatmaps.compute_depth_fractions(heatmap, boundaries)
    assert (fractions["above_ilm"], fractions["outer_third"]) == (0.25, 0.75)


def test_gallery_burned_in_name_is_masked_unless_identifiers_are_requested(
    evaluate, tmp_path, synthetic_bscans, monkeypatch
):
    image = synthetic_bscans["healthy"].copy()
    cv2.putText(image, "DOE, Jane 1970-03-04", (250, 60), 0, 0.9, 255, 2)
    cv2.imwrite(tmp_path / "scan.png", image)
    shutil.copy(tmp_path / "scan.png", tmp_path / "copy.png")
    (tmp_path / "labels.csv").write_text("file,label\nscan.png,HEALTHY\ncopy.png,OEDEMA")
    embedded = []
    monkeypatch.setattr(report, "_embed_image", embedded.append)
    arguments = "--data", tmp_path / "labels.csv", "--model", TOY_BUNDLE, "--experiments=gallery"
    evaluate(*arguments)
    evaluate(*arguments, "--identifiers")
    masked, unmasked = embedded
    text_rows = slice(0, 70 * len(masked) // len(image))
    assert masked[text_rows].max() == 0
    assert unmasked[text_rows].max() > 200
    assert np.mean(masked > 60) > 0.05
