"""Reports of the phantom, with its ground truth as the segmentation."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from pypdf import PdfReader

from octviewer.classification.results import BScanId, BScanResult, Status
from octviewer.measurement.measurements import GridOffset, measure_volume
from octviewer.presentation.bscan_figure import render_bscan_figure
from octviewer.presentation.label_layout import layout_labels
from octviewer.presentation.outlines import LESION_STYLES
from octviewer.segmentation.edits import BoundaryEdit
from octviewer.storage.annotations import NO_ANNOTATIONS, Caliper
from tests.support.annotations import save_annotations
from tests.support.commands import run_command
from tests.support.segmentations import simulate_segmented_volume
from tests.support.synthetic_images import draw_fundus
from tests.support.volumes import read_images
from tests.support.writers import SyntheticVolume, write_vol

FOVEA_MM = (0.6, 0)


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    volume, segmentations = simulate_segmented_volume("CNV", 13, FOVEA_MM)
    synthetic = SyntheticVolume(
        read_images(volume), draw_fundus(64), axial_um=volume.axial_um, lateral_um=volume.lateral_um
    )
    return write_vol(tmp_path_factory.mktemp("phantom") / "a.vol", synthetic), segmentations


@pytest.fixture
def phantom_path(phantom, monkeypatch):
    path, segmentations = phantom

    def measure_ground_truth(volume, _, **options):
        return measure_volume(volume, segmentations, **options)

    for module in ("cli.measure", "analysis.annotated_measurements"):
        monkeypatch.setattr(f"octviewer.{module}.measure_volume", measure_ground_truth)
    return path


def run_measure(capsys, *arguments):
    assert run_command("measure", *arguments) == 0
    return json.loads(capsys.readouterr().out)


def read_report(path, tmp_path, *options):
    assert run_command("report", path, *options, "--out", tmp_path / "report.pdf") == 0
    [page] = PdfReader(tmp_path / "report.pdf").pages
    return " ".join(page.extract_text().split())


def test_measure_center_option_selects_fovea_or_scan(phantom_path, capsys):
    on_fovea = run_measure(capsys, phantom_path)
    on_scan = run_measure(capsys, phantom_path, "--center=scan")
    assert (on_fovea["center"], on_scan["center"]) == ("fovea", "scan")
    offset_mm = np.subtract(on_fovea["center_mm"], on_scan["center_mm"])
    assert offset_mm == pytest.approx(FOVEA_MM, abs=0.05)
    assert on_fovea["fluid_nl"]["PED"]["total"] == on_scan["fluid_nl"]["PED"]["total"]
    assert on_fovea["fluid_nl"]["PED"]["C0"] > on_scan["fluid_nl"]["PED"]["C0"]
    assert on_fovea["layers_um"]["GCL_IPL"]["C0"] < on_scan["layers_um"]["GCL_IPL"]["C0"]


def test_report_starts_with_the_values_of_measure(phantom_path, tmp_path, capsys):
    values = run_measure(capsys, phantom_path)
    page = read_report(phantom_path, tmp_path)
    key_values = page[: page.index("MODEL PREDICTION")]
    assert f"Central thickness {values['etdrs_um']['C0']:.0f} µm" in key_values
    assert f"Macular volume {values['macular_volume_mm3']:.2f} mm³" in key_values
    assert f"SRF {values['fluid_nl']['SRF']['total']:.0f} nL" in key_values
    assert f"Largest PED height {values['max_ped_height']['um']:.0f} µm" in key_values
    assert f"GCL+IPL, µm {values['layers_um']['GCL_IPL']['C0']:.0f} " in page
    for expected in ("Centered on the fovea, 0.6", "FLUID HEIGHT", "Outlines: IRF, SRF, SHRM, PED"):
        assert expected in page


def test_report_states_dragged_grid_edits_and_caliper_names(phantom_path, tmp_path):
    calipers = [Caliper(6, (x, 100), (x, 200), name) for x, name in ((90, "Жук"), (95, ""))]
    edit = BoundaryEdit(2, "ilm", ((100, 160), (120, 160)))
    save_annotations(phantom_path, GridOffset(0.3, -0.4), *calipers, edit)
    page = read_report(phantom_path, tmp_path)
    assert "Centered by the reviewer, 0.50 mm" in page
    assert "Calipers: (1) Жук: 387 µm on B-scan 7; (2) 387 µm on B-scan 7" in page
    assert "edited by the reviewer: ILM on B-scan 3" in page
    assert "Жук" not in read_report(phantom_path, tmp_path, "--anonymous")


def test_render_bscan_figure_outlines_lesions_and_keeps_scale_bar_off_the_image():
    volume, segmentations = simulate_segmented_volume("CNV", 1)
    result = BScanResult(BScanId(volume.path), Status.OK, bscan=volume.read_bscan(0))
    with_scale, without_scale = (
        render_bscan_figure(result, measure_volume(item, segmentations), NO_ANNOTATIONS).rgb
        for item in (volume, replace(volume, axial_um=None, lateral_um=None))
    )
    image_rows = slice(0, 900)
    assert np.array_equal(with_scale[image_rows], without_scale[image_rows])
    assert not np.array_equal(with_scale, without_scale)
    for style in LESION_STYLES.values():
        assert (with_scale[image_rows] == style.color).all(axis=2).any()


def test_layout_labels_coincident_lines_get_disjoint_boxes_within_bounds():
    lines = [np.array([(390.0, 10), (390, 60)])] * 6
    size = np.array([100, 30])
    corners = [item.corner for item in layout_labels(lines, [(100, 30)] * 6, (0, 0, 400, 200))]
    assert all((corner >= 0).all() and (corner + size <= (400, 200)).all() for corner in corners)
    assert all((np.abs(first - second) >= size).any() for first, second in combinations(corners, 2))
    assert all(corner[0] + size[0] < 390 or corner[1] > 60 for corner in corners)


def test_layout_labels_no_room_omits_label():
    lines = [np.array([(0.0, 0), (0, 5)])] * 2
    first, second = layout_labels(lines, [(100, 30)] * 2, (0, 0, 130, 40))
    assert first is not None
    assert second is None
