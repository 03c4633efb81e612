from dataclasses import replace

import numpy as np
import pytest

from octviewer.measurement.measurements import SCAN_CENTER, GridOffset, measure_volume
from octviewer.presentation.measurement_text import format_measurement_notes
from octviewer.scans.volume import ScanLine
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.result import BScanSegmentation
from tests.support.segmentations import erase_columns, simulate_segmented_volume

FOVEA_MM = (0.45, -0.4)
NOT_FOUND_NOTE = "the fovea was not found, so the grid is centered on the scan"


def get_offset_mm(measurements):
    return measurements.center_offset.right_mm, measurements.center_offset.down_mm


@pytest.mark.parametrize("pathology", ["NORMAL", "DME", "CNV", "CSR", "MH"])
def test_measure_volume_poor_fixation_centers_on_fovea(pathology):
    measurements = measure_volume(*simulate_segmented_volume(pathology, fovea_mm=FOVEA_MM))
    assert measurements.center_source == "fovea"
    assert get_offset_mm(measurements) == pytest.approx(FOVEA_MM, abs=0.04)
    assert not format_measurement_notes(measurements)


def test_measure_volume_poor_fixation_keeps_central_thickness():
    expected_um = measure_volume(*simulate_segmented_volume()).etdrs_um["C0"]
    decentered = simulate_segmented_volume(fovea_mm=FOVEA_MM)
    assert measure_volume(*decentered).etdrs_um["C0"] == pytest.approx(expected_um, abs=2)
    on_scan = measure_volume(*decentered, center_offset=SCAN_CENTER)
    assert on_scan.center_source == "scan"
    assert on_scan.etdrs_um["C0"] > expected_um + 20
    assert not format_measurement_notes(on_scan)


def test_macular_volume_grid_partly_outside_scan_is_estimated():
    expected_mm3 = measure_volume(*simulate_segmented_volume()).macular_volume_mm3
    decentered = measure_volume(*simulate_segmented_volume(fovea_mm=(0.8, 0)))
    assert decentered.etdrs_um["N2"] is None
    assert decentered.macular_volume_mm3 == pytest.approx(expected_mm3, rel=0.01)


def test_measure_volume_dragged_grid_is_relative_to_scan_center():
    volume, segmentations = simulate_segmented_volume(fovea_mm=FOVEA_MM)
    measurements = measure_volume(volume, segmentations, center_offset=GridOffset(-1, 0.5))
    assert measurements.center_source == "manual"
    assert measurements.center_mm == pytest.approx((2, 3.5), abs=0.02)


def test_measure_volume_flat_layers_use_scan_center():
    measurements = measure_volume(*simulate_segmented_volume(topography=0))
    assert measurements.fovea_offset is None
    assert measurements.center_offset == SCAN_CENTER
    assert format_measurement_notes(measurements) == [NOT_FOUND_NOTE]


def test_measure_volume_unsegmented_fovea_is_not_found():
    volume, segmentations = simulate_segmented_volume()
    erased = [erase_columns(item, slice(112, 170)) for item in segmentations]
    assert measure_volume(volume, erased).fovea_offset is None


def test_measure_volume_one_wrong_bscan_does_not_move_fovea():
    volume, segmentations = simulate_segmented_volume(fovea_mm=FOVEA_MM)
    edited = list(segmentations)
    rows = dict(edited[15].boundaries.rows)
    rows["RNFL_GCL"] = rows["IPL_INL"] = rows["ILM"]
    edited[15] = BScanSegmentation(LayerBoundaries(rows), edited[15].lesions)
    assert get_offset_mm(measure_volume(volume, edited)) == pytest.approx(FOVEA_MM, abs=0.04)


def test_measure_volume_radial_scan_finds_fovea():
    volume, (segmentation,) = simulate_segmented_volume(bscan_count=1)
    directions = 3 * np.exp(1j * np.radians(np.arange(0, 180, 30)))
    lines = tuple(ScanLine((-end.real, -end.imag), (end.real, end.imag)) for end in directions)
    radial = replace(volume, bscan_count=6, scan_lines=lines, pattern="radial")
    measurements = measure_volume(radial, [segmentation] * 6)
    assert measurements.center_source == "fovea"
    assert get_offset_mm(measurements) == pytest.approx((0, 0), abs=0.04)
