"""Scan patterns and positions in each format, and user-entered geometry."""

import re
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread

from octviewer.core.errors import InputError
from octviewer.scans.geometry import (
    calibrate_volume,
    covers_area,
    get_slice_um,
    list_missing_spacings,
)
from octviewer.scans.loading import open_scan, open_volume, select_volume
from tests.support.container_writers import write_nifti
from tests.support.volumes import read_images
from tests.support.writers import (
    build_dataset,
    build_e2e_series,
    build_frame_groups,
    update_dicom,
    write_dicom,
    write_e2e,
    write_heyex_xml,
    write_topcon,
)

HORIZONTAL = [(-10, y, 10, y) for y in (3, 1, -1, -3)]
VERTICAL = [(x, -10, x, 10) for x in (-3, -1, 1, 3)]
RADIAL = [(-10, 0, 10, 0), (-8, -6, 8, 6), (0, -10, 0, 10), (8, -6, -8, 6)]
CIRCLE = (40 + 20 * np.exp(2j * np.pi * np.arange(90) / 90)).view(float)


def open_e2e(tmp_path, source, lines, scan_types=None):
    images = source.bscans.astype(np.uint16)
    chunks = build_e2e_series(1, 7, b"L", images, source.fundus, lines, scan_types)
    return open_scan(write_e2e(tmp_path / "a", list(chunks)))


def open_dicom_locations(tmp_path, source, coordinates):
    """One top-level location item per frame, and no fundus image."""
    path = write_dicom(tmp_path / "a", replace(source, fundus=None))
    items = [build_dataset(ReferenceCoordinates=list(map(float, row))) for row in coordinates]
    update_dicom(path, OphthalmicFrameLocationSequence=items)
    return open_scan(path)


def list_patterns(volumes):
    return [(volume.pattern, volume.first_frame, volume.bscan_count) for volume in volumes]


@pytest.mark.parametrize("lines", [HORIZONTAL, VERTICAL, RADIAL])
def test_calibrate_e2e_positions_are_scaled_by_lateral_spacing(tmp_path, source, lines):
    [volume] = open_e2e(tmp_path, source, lines)
    assert list_missing_spacings(calibrate_volume(volume)) == ["lateral_um"]
    calibrated = calibrate_volume(volume, lateral_um=1000 * 2 / 90)  # 20° is 2 mm
    endpoints = np.reshape(lines, (4, 2, 2)) / 10
    np.testing.assert_allclose(calibrated.scan_lines, endpoints - endpoints.min((0, 1)), atol=1e-6)
    assert (covers_area(calibrated), calibrated.is_order_assumed) == (True, False)


@pytest.mark.parametrize(
    ("lines", "scan_types", "expected"),
    [
        (HORIZONTAL, [2] * 4, [("circle", 0, 4)]),
        (HORIZONTAL, [2, 1, 1, 1], [("circle", 0, 1), ("volume", 1, 3)]),
        (RADIAL, [1, 1, 1, 2], [("disc", 0, 3), ("circle", 3, 1)]),
        (HORIZONTAL[:2] + VERTICAL[:2], [1] * 4, [("cross", 0, 4)]),
    ],
)
def test_open_e2e_scan_types_set_patterns(tmp_path, source, lines, scan_types, expected):
    assert list_patterns(open_e2e(tmp_path, source, lines, scan_types)) == expected


@pytest.mark.parametrize(
    ("scan_mode", "pattern"),
    {1: "circle", 4: "cross", 6: "vertical", 7: "lines", 11: "cross"}.items(),
)
def test_open_topcon_non_raster_mode_forms_no_map(tmp_path, source, scan_mode, pattern):
    volume = open_volume(write_topcon(tmp_path / "a", b"FDS", source.bscans, scan_mode=scan_mode))
    calibrated = calibrate_volume(volume, slice_um=100, bottom_first=True)
    assert (calibrated.pattern, calibrated.scan_lines) == (pattern, None)
    assert not covers_area(calibrated)
    assert volume.lateral_um == pytest.approx(11.5 * (np.pi if pattern == "circle" else 1))


def test_open_img_optic_disc_cube_has_disc_pattern(tmp_path):
    path = tmp_path / "P1_Optic Disc Cube 64x2_5-6-2024_9-30-0_OS_sn3_cube_z.img"
    path.write_bytes(bytes(2 * 64 * 1024))
    assert open_volume(path).pattern == "disc"


def test_open_dicom_mixed_series_separates_circles(tmp_path, source):
    lines, circle = volumes = open_dicom_locations(tmp_path, source, [*VERTICAL[:3], CIRCLE])
    assert list_patterns(volumes) == [("volume", 0, 3), ("circle", 3, 1)]
    np.testing.assert_array_equal(read_images(circle), source.bscans[3:])
    assert lines.bottom_first is False


@pytest.mark.parametrize(
    ("elements", "pattern"),
    [
        ({"SeriesDescription": "Optic Disc Cube 200x200"}, "disc"),
        ({"ProtocolName": "ONH-RC"}, "disc"),
        ({"SeriesDescription": "Macular Cube 512x128"}, "volume"),
    ],
)
def test_open_dicom_protocol_name_marks_disc_scan(tmp_path, source, elements, pattern):
    path = write_dicom(tmp_path / "a", source)
    update_dicom(path, **elements)
    assert open_volume(path).pattern == pattern


def test_open_heyex_mixed_series_separates_circles(tmp_path, source):
    index = write_heyex_xml(tmp_path, source)
    index.write_text(re.sub("(</?)End>", r"\1Center>", index.read_text(), count=2))
    assert list_patterns(open_scan(index)) == [("circle", 0, 1), ("volume", 1, 3)]


def test_calibrate_dicom_without_fundus_keeps_vertical_direction(tmp_path, source):
    # Reference coordinates are (row, column).
    [volume] = open_dicom_locations(tmp_path, source, [(0, x, 90, x) for x in (40, 30, 20, 10)])
    assert not covers_area(volume)
    assert list_missing_spacings(calibrate_volume(volume)) == ["slice_um"]
    expected = [[(x, 0), (x, 1.035)] for x in (3, 2, 1, 0)]
    actual = calibrate_volume(volume, slice_um=1000).scan_lines
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_open_dicom_non_volumetric_flag_forms_no_map(tmp_path, source):
    path = write_dicom(tmp_path / "a", replace(source, fundus=None))
    assert covers_area(open_volume(path))
    update_dicom(path, OphthalmicVolumetricPropertiesFlag="NO")
    assert not covers_area(open_volume(path))


@pytest.mark.parametrize(
    ("spacing_mm", "expected_um"), [([0.003872, 0.01], 3.872), ([0.002, 0.002], None)]
)
def test_open_dicom_oct_converter_placeholders_are_unknown(
    tmp_path, source, spacing_mm, expected_um
):
    path = write_dicom(tmp_path / "a", replace(source, fundus=None))
    positions = [{"ImagePositionPatient": [0, 0, index / 4]} for index in range(4)]
    dataset = dcmread(path)
    dataset.ImageType = ["DERIVED", "SECONDARY"]
    dataset.PerFrameFunctionalGroupsSequence = build_frame_groups(PlanePositionSequence=positions)
    dataset.SharedFunctionalGroupsSequence = build_frame_groups(
        PixelMeasuresSequence=[{"PixelSpacing": spacing_mm, "SliceThickness": 0.25}],
        PlaneOrientationSequence=[{"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}],
    )
    dataset.save_as(path)
    volume = open_volume(path)
    assert (volume.axial_um, volume.lateral_um, volume.scan_lines) == (expected_um, None, None)
    assert "placeholders" in volume.notes[0]


def test_calibrate_entered_values_override_file_with_notes(tmp_path, source):
    volume = open_volume(write_heyex_xml(tmp_path, source))
    assert calibrate_volume(volume, 3.872, 11.5, bottom_first=False) == volume
    calibrated = calibrate_volume(volume, 2, 23, 1000, "OD", bottom_first=True)
    assert (calibrated.axial_um, calibrated.laterality, get_slice_um(calibrated)) == (2, "OS", 1000)
    expected = [[(0, y), (2.07, y)] for y in (3, 2, 1, 0)]
    np.testing.assert_allclose(calibrated.scan_lines, expected, atol=1e-6)
    assert calibrated.notes == (
        "the entered axial spacing, 2 µm, overrides the file's 3.872 µm",
        "the entered lateral spacing, 23 µm, overrides the file's 11.5 µm",
        "the entered B-scan spacing, 1000 µm, overrides the file's 345 µm",
        "the entered B-scan order overrides the file's",
    )


def test_calibrate_unknown_order_is_flagged_until_entered(tmp_path, layered_bscans):
    volume = open_volume(write_nifti(tmp_path / "a.nii", layered_bscans))
    assert calibrate_volume(volume).is_order_assumed
    calibrated = calibrate_volume(volume, bottom_first=True)
    assert not calibrated.is_order_assumed
    assert [line.start_mm[1] for line in calibrated.scan_lines] == [0.25, 0.125, 0]


def test_select_volume_by_laterality_or_index(tmp_path, source):
    right = replace(source, laterality="OD")
    volumes = open_scan(write_heyex_xml(tmp_path, right, source, source))
    assert select_volume(volumes, "OS").first_frame == 4
    assert "this is volume 1" in select_volume(volumes, "OS").notes[0]
    assert select_volume(volumes, index=2) == volumes[2]
    with pytest.raises(InputError, match="no volume is of eye OS"):
        select_volume(volumes[:1], "OS")
    with pytest.raises(InputError, match="no volume 3"):
        select_volume(volumes, index=3)
