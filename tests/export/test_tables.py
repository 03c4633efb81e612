import csv
import os

import pytest

from octviewer.classification.bundle import load_classifier_bundle
from octviewer.classification.results import BScanId, BScanResult, Prediction, Status
from octviewer.export.tables import write_eyes_csv, write_results_csv
from octviewer.measurement.measurements import measure_volume
from tests.support.segmentations import simulate_segmented_volume


def test_results_csv_formulas_and_unusual_file_names_stay_text(tmp_path):
    names = ["=1+1.png", 'a,"b"\n眼.png', os.fsdecode(b"\xff.png")]
    prediction = Prediction("=A", 0.9, 0.1, (0.9, 0.1), False)
    results = [
        BScanResult(BScanId(tmp_path / name), Status.OK, "@x", prediction, 0.5) for name in names
    ]
    write_results_csv(tmp_path / "results.csv", results, ["=A", "B"])
    with (tmp_path / "results.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["path"] for row in rows[:2]] == [str(tmp_path / name) for name in names[:2]]
    assert (len(rows), rows[0]["label"], rows[0]["message"]) == (3, "'=A", "'@x")


def test_results_csv_failed_write_keeps_previous_file(tmp_path):
    def generate_results():
        yield BScanResult(BScanId(tmp_path), Status.ERROR)
        raise OSError("disk full")

    (table := tmp_path / "results.csv").write_text("previous")
    with pytest.raises(OSError, match="disk full"):
        write_results_csv(table, generate_results(), ["A"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_eyes_csv_has_measurements_and_leaves_unknown_cells_empty(tmp_path):
    results = [BScanResult(BScanId(tmp_path / name), Status.ERROR) for name in "abc"]
    volume = measure_volume(*simulate_segmented_volume("CNV", fovea_mm=(0.45, -0.4)))
    line = measure_volume(*simulate_segmented_volume("MH", 1, severity=1))
    summaries = {results[0].bscan_id: volume.to_summary(), results[1].bscan_id: line.to_summary()}
    write_eyes_csv(tmp_path / "eyes.csv", results, load_classifier_bundle().card.labels, summaries)
    with (tmp_path / "eyes.csv").open(newline="") as file:
        volume_row, line_row, unreadable_row = csv.DictReader(file)
    expected = {
        "center_down_mm": -0.4,
        "N1_um": volume.etdrs_um["N1"],
        "SRF_nl": volume.fluid_nl["SRF"]["total"],
        "PED_T1_nl": volume.fluid_nl["PED"]["T1"],
        "GCL_IPL_S2_um": volume.layers_um["GCL_IPL"]["S2"],
        "segmented_fraction": 1,
    }
    assert {name: float(volume_row[name]) for name in expected} == pytest.approx(expected, abs=0.06)
    assert (volume_row["center"], volume_row["hole_minimum_um"]) == ("fovea", "")
    assert (line_row["IRF_nl"], line_row["hole_minimum_px"]) == ("", "28")
    assert unreadable_row["IRF_area_px"] == ""
