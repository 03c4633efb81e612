import json

import numpy as np
import pytest
from PIL import Image

from octviewer.segmentation.classes import BOUNDARY_CLASSES
from octviewer.segmentation.classes import SegmentationClass as Class
from octviewer.segmentation.result import BScanSegmentation
from tests.support.commands import run_command
from tests.support.mask_sets import (
    VALIDATION_PATIENT,
    BandEngine,
    draw_band,
    write_mask_set,
    write_placeholder_bundle,
)
from trainer.data.manifest import Example
from trainer.segmentation.scoring import (
    FLUID_REGION,
    compare_with_mask,
    compute_mask_boundaries,
    estimate_metrics,
    list_regions,
)

CLASSES = {
    "above": [Class.VITREOUS],
    "inner": [Class.RNFL, Class.GCL_IPL],
    "outer": [Class.INL, Class.OPL, Class.ONL, Class.PHOTORECEPTORS, Class.RPE],
    "below": [Class.CHOROID],
    "cyst": [Class.IRF],
}
UNLABELED = len(CLASSES)


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Return a function that gives the metrics by data set, or None if the command fails."""
    monkeypatch.setattr("octviewer.inference.devices.create_engine", BandEngine)
    bundle = write_placeholder_bundle(tmp_path / "run" / "model")

    def run_evaluation(data, *options):
        output = tmp_path / "out"
        if run_command("evaluate", "--model", bundle, "--data", data, "--out", output, *options):
            return None
        return json.loads((output / "metrics.json").read_text())["models"][0]["datasets"]

    return run_evaluation


def score_ascans(patient, columns, ilm_rows, irf_count=0):
    """Compare mask `columns` with a prediction whose other boundaries are at row 5."""
    mask = np.array(columns, np.uint8).T
    prediction = BScanSegmentation.create_empty(mask.shape)
    for name in BOUNDARY_CLASSES:
        prediction.boundaries[name][:] = np.where(np.isnan(ilm_rows), np.nan, 5)
    prediction.boundaries.ilm[:] = ilm_rows
    prediction.lesions[1 : 1 + irf_count, 0] = Class.IRF
    return compare_with_mask(Example("", "", patient=patient), prediction, mask, CLASSES)


def test_compute_mask_boundaries_undetermined_boundary_is_nan():
    columns = [[0, 1, 1, 2, 3], [0, 1, 4, 2, 3], [0, 1, UNLABELED, 2, 3], [0] * 5]
    rows = compute_mask_boundaries(np.array(columns, np.uint8).T, CLASSES)
    boundaries = dict(zip(BOUNDARY_CLASSES, np.nan_to_num(rows, nan=-1).tolist(), strict=True))
    assert boundaries["ILM"] == [1, 1, -1, -1]
    assert boundaries["RNFL_GCL"] == [-1] * 4
    assert boundaries["IPL_INL"] == [3, -1, -1, -1]
    assert boundaries["BM"] == [4, 4, -1, -1]


def test_list_regions_overlapping_union_is_partial_and_fluids_are_combined():
    classes = {"a": [Class.IRF], "b": [Class.SRF], "c": [Class.RPE, Class.PED], "d": [Class.RPE]}
    regions = list_regions(classes)
    assert [name for name, region in regions.items() if region.is_partial] == ["c"]
    assert regions[FLUID_REGION].mask_indices == [0, 1]


def test_estimate_metrics_pools_pixels_and_correlates_areas():
    scores = [
        score_ascans(patient, [[0, *[4] * target, *[1] * (4 - target), 3]], [1], predicted)
        for patient, target, predicted in [("a", 4, 3), ("b", 1, 0), ("c", 0, 1)]
    ]
    metrics = estimate_metrics(scores, CLASSES)
    cyst = metrics.by_class["cyst"]
    assert cyst.dice.value == pytest.approx(2 * 3 / (5 + 4))
    assert cyst.dice.low < cyst.dice.value < cyst.dice.high
    assert cyst.area_correlation.value == pytest.approx(np.corrcoef([4, 1, 0], [3, 0, 1])[0, 1])
    assert metrics.fluid_marked.value == pytest.approx(2 / 3)


def test_estimate_metrics_unsegmented_ascan_is_a_miss_without_boundary_error():
    columns = [*[[0, 0, 1, 1, 1, 3]] * 3, [UNLABELED] * 6]
    scores = [score_ascans("a", columns, [1, 2.5, np.nan, 1])] * 2
    metrics = estimate_metrics(scores, CLASSES, axial_um=4)
    ilm = metrics.by_boundary["ILM"]
    assert (ilm.ascans, ilm.error_px.value, ilm.error_um.value) == (4, 0.75, 3)
    assert ilm.bias_um.value == -1
    assert ilm.error_px.low is None  # two B-scans of one patient
    assert metrics.not_segmented.value == pytest.approx(1 / 3)
    assert metrics.by_class["below"].dice.value == pytest.approx(2 * 2 / (3 + 2))


def test_evaluate_mask_set_scores_readable_test_scans(evaluate, tmp_path):
    data = write_mask_set(tmp_path / "<b>set", train=["p1_1"], test=["p7_1", "p7_2", "p8_1"])
    (data / "test" / "images" / "p9_1.png").write_text("corrupt")
    dataset = evaluate(data, "--axial-um", 4)["<b>set"]
    overall = dataset["overall"]
    assert (dataset["split"], dataset["unreadable"]) == ("test", 1)
    assert (overall["scans"], overall["patients"]) == (3, 2)
    assert min(row["dice"]["value"] for row in overall["by_class"].values()) > 0.93
    assert overall["by_boundary"]["BM"]["error_um"]["value"] < 2
    report = (tmp_path / "out" / "report.html").read_text()
    assert "<b>" not in report
    assert "Mean error, µm" in report
    assert evaluate(data)["<b>set"]["overall"]["by_boundary"]["BM"]["error_um"] is None


def test_evaluate_validation_split_has_only_held_out_patients(evaluate, tmp_path):
    stems = ["p1_1", f"{VALIDATION_PATIENT}_1", f"{VALIDATION_PATIENT}_2"]
    data = write_mask_set(tmp_path / "set", train=stems, test=["p7_1"])
    overall = evaluate(data, "--split", "validation")["set"]["overall"]
    assert (overall["scans"], overall["patients"]) == (2, 1)


def test_evaluate_labelled_scans_reports_fluid_by_label_and_source(evaluate, tmp_path):
    for name, radius in (("dry", 0), ("wet", 10)):
        Image.fromarray(draw_band(cyst_radius=radius)[0]).save(tmp_path / f"{name}.png")
    table = tmp_path / "labels.csv"
    table.write_text("file,label,source\ndry.png,NORMAL,a\nwet.png,DME,b\n")
    dataset = evaluate(table)["labels.csv"]
    assert dataset["by_label"]["NORMAL"]["fluid_marked"]["value"] == 0
    assert dataset["by_source"]["b"]["DME"]["fluid_marked"]["value"] == 1
    assert "optimistic" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--axial-um", 4], "applies to one mask set"),
        (["--split", "test"], "has no test split"),
        (["--narrow"], "only to classifiers"),
        (["--model", "physiospeck"], "not a segmentation model"),
    ],
)
def test_evaluate_invalid_option_fails_without_output(evaluate, tmp_path, capsys, options, message):
    for name in "ab":
        write_mask_set(tmp_path / "sets" / name, train=["p1_1"])
    assert evaluate(tmp_path / "sets", *options) is None
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
