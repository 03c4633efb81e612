"""Lesion volumes of an exact shape, in each scan pattern and order."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from octviewer.measurement.measurements import SCAN_CENTER, measure_volume
from octviewer.scans.volume import Laterality, ScanLine, ScanPattern, Volume
from octviewer.segmentation.classes import BOUNDARY_CLASSES, SegmentationClass
from octviewer.segmentation.result import BScanSegmentation

SHAPE = (120, 256)
AXIAL_UM = 4
LATERAL_UM = 6000 / SHAPE[1]
CONE_CENTER_MM = (4.5, 3)
"""On the outer circle of the inner ring, to the right of the scan center at (3, 3)."""
CONE_RADIUS_MM = 0.9
CONE_HEIGHT_UM = 300
CONE_VOLUME_NL = np.pi * CONE_RADIUS_MM**2 * CONE_HEIGHT_UM / 3

RASTER = [ScanLine((0, y), (6, y)) for y in np.linspace(0, 6, 25)]
SPOKES = [3 * np.array([np.cos(angle), np.sin(angle)]) for angle in np.arange(24) * np.pi / 24]
PATTERNS = {
    "top first": (ScanPattern.VOLUME, RASTER),
    "bottom first": (ScanPattern.VOLUME, RASTER[::-1]),
    "right to left": (ScanPattern.VOLUME, [ScanLine(end, start) for start, end in RASTER]),
    "vertical": (ScanPattern.VOLUME, [ScanLine(start[::-1], end[::-1]) for start, end in RASTER]),
    "radial": (ScanPattern.RADIAL, [ScanLine(tuple(3 - v), tuple(3 + v)) for v in SPOKES]),
}


def segment_cone(scan_line):
    """Return a flat retina with the cone's cross section along `scan_line` as SRF."""
    distances_mm = np.hypot(*(np.linspace(*scan_line, SHAPE[1]) - CONE_CENTER_MM).T)
    heights_px = CONE_HEIGHT_UM / AXIAL_UM * (1 - distances_mm / CONE_RADIUS_MM)
    segmentation = BScanSegmentation.create_empty(SHAPE)
    for name, row in zip(BOUNDARY_CLASSES, np.linspace(10, 110, 10), strict=True):
        segmentation.boundaries[name][:] = row
    segmentation.lesions[np.arange(SHAPE[0])[:, None] + 0.5 < heights_px] = SegmentationClass.SRF
    return segmentation


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize(("laterality", "side"), [(Laterality.RIGHT, "N"), (Laterality.LEFT, "T")])
def test_fluid_nl_cone_has_exact_volume_on_expected_side(name, laterality, side):
    pattern, scan_lines = PATTERNS[name]
    volume = Volume(Path(), "test", len(scan_lines), *SHAPE[::-1], print, laterality=laterality)
    volume = replace(volume, axial_um=AXIAL_UM, lateral_um=LATERAL_UM)
    volume = replace(volume, pattern=pattern, scan_lines=tuple(scan_lines))
    segmentations = map(segment_cone, scan_lines)
    volumes_nl = measure_volume(volume, segmentations, center_offset=SCAN_CENTER).fluid_nl["SRF"]
    assert volumes_nl["total"] == pytest.approx(CONE_VOLUME_NL, rel=0.02)
    side_nl = volumes_nl[f"{side}1"] + volumes_nl[f"{side}2"]
    assert side_nl == pytest.approx(CONE_VOLUME_NL, rel=0.02)
