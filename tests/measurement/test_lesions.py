from dataclasses import replace

import numpy as np
import pytest

from octviewer.measurement.etdrs import SECTOR_NAMES
from octviewer.measurement.measurements import SCAN_CENTER, measure_volume
from octviewer.presentation.measurement_text import format_findings, format_measurement_notes
from octviewer.scans.volume import Laterality
from octviewer.segmentation.classes import SegmentationClass
from octviewer.segmentation.result import BScanSegmentation
from tests.support.segmentations import erase_columns, simulate_segmented_volume


def paint_irf(segmentations, bscan_indices, rows, columns):
    painted = list(segmentations)
    for index in bscan_indices:
        lesions = painted[index].lesions.copy()
        lesions[rows, columns] = SegmentationClass.IRF
        painted[index] = BScanSegmentation(painted[index].boundaries, lesions)
    return painted


def compute_voxel_nl(volume):
    return volume.axial_um * volume.lateral_um * 6000 / (volume.bscan_count - 1) / 1e6


@pytest.mark.parametrize("name", ["IRF", "SRF", "SHRM", "PED"])
def test_fluid_nl_matches_voxel_count_and_sector_sum(name):
    volume, segmentations = simulate_segmented_volume("CNV")
    count = sum((item.lesions == SegmentationClass[name]).sum() for item in segmentations)
    volumes_nl = measure_volume(volume, segmentations).fluid_nl[name]
    assert count > 0
    assert volumes_nl["total"] == pytest.approx(count * compute_voxel_nl(volume), rel=0.01)
    sector_sum_nl = sum(volumes_nl[sector] for sector in SECTOR_NAMES)
    assert sector_sum_nl == pytest.approx(volumes_nl["total"], rel=1e-4)


@pytest.mark.parametrize(
    ("laterality", "bscan_index", "column", "expected"),
    [
        (Laterality.RIGHT, 12, 124, "C0"),
        (Laterality.RIGHT, 12, 166, "N1"),
        (Laterality.LEFT, 12, 166, "T1"),
        (Laterality.RIGHT, 12, 30, "T2"),
        (Laterality.RIGHT, 8, 124, "S1"),
        (Laterality.RIGHT, 21, 124, "I2"),
    ],
)
def test_fluid_nl_painted_cyst_is_in_one_sector(laterality, bscan_index, column, expected):
    volume, segmentations = simulate_segmented_volume()
    volume = replace(volume, laterality=laterality)
    assert measure_volume(volume, segmentations).fluid_nl["IRF"]["total"] == 0
    painted = paint_irf(segmentations, [bscan_index], slice(215, 225), slice(column, column + 8))
    volumes_nl = measure_volume(volume, painted, center_offset=SCAN_CENTER).fluid_nl["IRF"]
    assert [name for name in SECTOR_NAMES if volumes_nl[name]] == [expected]
    assert volumes_nl[expected] == pytest.approx(80 * compute_voxel_nl(volume), rel=0.02)


def test_layers_um_flat_retina_adds_up_to_thickness_and_volume():
    measurements = measure_volume(*simulate_segmented_volume(topography=0))
    thickness_um = measurements.etdrs_um["C0"]
    central_um = {name: sectors["C0"] for name, sectors in measurements.layers_um.items()}
    assert list(central_um) == ["RNFL", "GCL_IPL", "INL", "OPL", "ONL", "PHOTORECEPTORS", "RPE"]
    assert sum(central_um.values()) == pytest.approx(thickness_um, abs=0.01)
    assert 80 < central_um["GCL_IPL"] < 100
    expected_mm3 = np.pi * 3**2 * thickness_um / 1000
    assert measurements.macular_volume_mm3 == pytest.approx(expected_mm3, rel=0.01)


@pytest.mark.parametrize(("pathology", "expected_fraction"), [("DRUSEN", 1), ("CNV", 0)])
def test_drusen_nl_excludes_wide_ped(pathology, expected_fraction):
    volume, segmentations = simulate_segmented_volume(pathology)
    measurements = measure_volume(volume, segmentations)
    fraction = measurements.drusen_nl / measurements.fluid_nl["PED"]["total"]
    assert fraction == pytest.approx(expected_fraction, abs=0.05)
    rows = measurements.boundaries.rows
    expected_um = (rows["BM"] - rows["RPE_BOTTOM"]).max() * volume.axial_um
    assert measurements.max_ped_height.um == pytest.approx(expected_um, abs=volume.axial_um)
    assert measurements.hole is None


def test_hole_diameters_match_phantom_parameters():
    volume, segmentations = simulate_segmented_volume("MH", severity=1)
    hole = measure_volume(volume, segmentations).hole
    assert hole.bscan_index == 12
    assert hole.minimum_diameter.um == pytest.approx(2 * 330, abs=volume.lateral_um)
    assert hole.base_diameter.um == pytest.approx(2 * (330 + 360), abs=2 * volume.lateral_um)


def test_hole_few_unsegmented_ascans_at_wall_are_bridged():
    volume, (segmentation,) = simulate_segmented_volume("MH", 1, severity=1)
    expected = measure_volume(volume, [segmentation]).hole
    assert measure_volume(volume, [erase_columns(segmentation, slice(111, 117))]).hole == expected
    assert measure_volume(volume, [erase_columns(segmentation, slice(104, 124))]).hole is None


def test_hole_unsegmented_edge_is_not_measured():
    volume, (segmentation,) = simulate_segmented_volume("MH", 1, severity=1)
    without_base = measure_volume(volume, [erase_columns(segmentation, slice(0, 105))]).hole
    assert without_base.base_diameter is None
    assert measure_volume(volume, [erase_columns(segmentation, slice(0, 120))]).hole is None


def test_measure_volume_unsegmented_ascans_are_reported_and_not_zero():
    volume, segmentations = simulate_segmented_volume("CNV")
    erased = [erase_columns(item, slice(192, None)) for item in segmentations]
    measurements = measure_volume(volume, erased)
    assert measurements.fluid_nl["SRF"]["N2"] is None
    assert measurements.layers_um["ONL"]["N2"] is None
    assert measurements.macular_volume_mm3 is None
    assert format_measurement_notes(measurements)[0].startswith("25% of the A-scans were not")


def test_measure_volume_nothing_segmented_has_no_findings():
    volume, segmentations = simulate_segmented_volume("CNV")
    measurements = measure_volume(volume, [erase_columns(segmentations[0], slice(None))] * 25)
    assert format_findings(measurements) == []
    assert measurements.fluid_nl["IRF"]["total"] is None


def test_format_findings_unknown_spacing_uses_pixels():
    volume, (segmentation,) = simulate_segmented_volume("MH", 1, severity=1)
    uncalibrated = replace(volume, axial_um=None, lateral_um=None, scan_lines=None)
    measurements = measure_volume(uncalibrated, [segmentation])
    findings = dict(format_findings(measurements))
    assert findings["IRF"] == f"{(segmentation.lesions == SegmentationClass.IRF).sum():,} px"
    assert findings["Hole, minimum diameter"] == "28 px"
    assert measurements.fluid_nl == {}
    assert "areas in pixels" in format_measurement_notes(measurements)[0]
    assert dict(format_findings(measure_volume(volume, [segmentation])))["IRF"].endswith(" mm²")


def test_fluid_nl_unknown_order_omits_superior_and_inferior():
    volume, segmentations = simulate_segmented_volume("CNV")
    measurements = measure_volume(replace(volume, scan_lines=None, slice_um=250), segmentations)
    missing = [name for name, nl in measurements.fluid_nl["PED"].items() if nl is None]
    assert missing == ["S1", "I1", "S2", "I2"]
    assert measurements.macular_volume_mm3 > 8
    assert measurements.to_summary().center_offset_mm[1] is None
