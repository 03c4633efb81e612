import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from octviewer.measurement.continuity import MISSING_PIT_NOTE, find_order_error
from octviewer.measurement.measurements import SCAN_CENTER, measure_volume
from octviewer.scans.loading import open_volume
from octviewer.scans.signatures import Format
from tests.support.commands import run_command
from tests.support.segmentations import simulate_segmented_volume


@pytest.fixture
def thickness_um():
    """A macula of 49 B-scans, with a foveal pit and segmentation noise."""
    y, x = np.mgrid[-3:3:49j, -3:3:128j]
    squared_mm = x**2 + y**2
    macula = 260 + 110 * np.exp(-squared_mm / 6) - 130 * np.exp(-squared_mm / 0.3)
    return macula + np.random.default_rng(0).normal(0, 2, macula.shape)


def test_find_order_error_lesion_outlier_or_known_gap_is_accepted(thickness_um):
    thickness_um[20:28, 25:100] += 200
    thickness_um[8] += 90
    thickness_um[32:43] = np.nan
    assert find_order_error(thickness_um) is None


def test_find_order_error_shuffled_is_reported(thickness_um):
    shuffled = np.random.default_rng(0).permutation(thickness_um)
    assert "appear to be out of order" in find_order_error(shuffled)


def test_find_order_error_removed_bscans_are_reported(thickness_um):
    assert "B-scans 8 and 9" in find_order_error(np.delete(thickness_um, range(8, 19), 0))


def measure_stack(removed, format=Format.STACK, **options):
    """Measure a phantom raster of 25 B-scans, renumbered after the `removed` ones are deleted."""
    volume, segmentations = simulate_segmented_volume()
    selected = [item for index, item in enumerate(segmentations) if index not in removed]
    stack = replace(volume, format=format, bscan_count=len(selected), scan_lines=None)
    return measure_volume(stack, selected, slice_um=250, bottom_first=False, **options)


def test_measure_volume_intact_stack_has_no_warning():
    measurements = measure_stack([])
    assert not measurements.volume.notes
    assert None not in measurements.etdrs_um.values()


@pytest.mark.parametrize("center_offset", [None, SCAN_CENTER])
def test_measure_volume_stack_without_part_of_pit_has_no_grid(center_offset):
    measurements = measure_stack([12, 13], center_offset=center_offset)
    assert "too narrow" in measurements.volume.notes[0]
    assert measurements.etdrs_um["C0"] is None


def test_measure_volume_stack_without_pit_needs_specified_center():
    removed = range(9, 16)
    measurements = measure_stack(removed)
    assert set(measurements.etdrs_um.values()) == {measurements.macular_volume_mm3} == {None}
    centered = measure_stack(removed, center_offset=SCAN_CENTER)
    assert centered.etdrs_um["C0"]
    assert centered.volume.notes == measurements.volume.notes == (MISSING_PIT_NOTE,)
    assert measure_stack(removed, Format.NIFTI).etdrs_um["C0"]


@pytest.mark.parametrize("fault", ["gap", "shuffle"])
def test_measure_real_stack_with_fault_gives_no_central_value(real_data, tmp_path, capsys, fault):
    volume = open_volume(real_data / "heyex_xml" / "healthy_right_eye")
    indices = np.arange(0, 49, 2)
    numbers = np.random.default_rng(0).permutation(indices) if fault == "shuffle" else indices
    for index, number in zip(indices, numbers, strict=True):
        if fault == "shuffle" or not 19 <= index < 30:
            Image.fromarray(volume.read_bscan(index).to_uint8()).save(tmp_path / f"{number}.bmp")
    spacing = "--axial-um", 3.872, "--lateral-um", 11.5, "--slice-um", 246
    assert not run_command("measure", tmp_path, "--stack", "--first", "bottom", *spacing)
    report = json.loads(capsys.readouterr().out)
    assert report["etdrs_um"]["C0"] is None
    assert {"gap": "lacks 5 of 25", "shuffle": "out of order"}[fault] in report["message"]
