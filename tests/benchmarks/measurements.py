"""Accuracy of the fovea and the ETDRS sectors: `python -m tests.benchmarks.measurements`.

With OCTVIEWER_TEST_DATA set, it also compares with the scanner's sectors, and simulates poor
fixation by cropping each real volume so that its center moves.
"""

import os
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from octviewer.analysis.volume import analyze_volume
from octviewer.measurement.measurements import SCAN_CENTER, measure_volume
from octviewer.phantom.parameters import Pathology
from octviewer.scans.geometry import get_slice_um
from octviewer.scans.loading import open_volume
from octviewer.scans.volume import ScanLine
from tests.support.segmentations import simulate_segmented_volume

EYE_COUNT = 6
FIXATION_ERROR_UM = 600


def print_fovea_errors():
    print("Fovea, on the phantom's ground truth (25 B-scans, up to 1 mm off along each axis)")
    rng = np.random.default_rng(0)
    for pathology in Pathology:
        errors_um = []
        for seed in range(EYE_COUNT):
            x, y = rng.uniform(-1, 1, 2).tolist()
            eye = simulate_segmented_volume(pathology, 25, (x, y), seed=seed, severity=rng.random())
            if offset := measure_volume(*eye).fovea_offset:
                errors_um.append(1000 * np.hypot(offset.right_mm - x, offset.down_mm - y))
        simulate_segmented_volume.cache_clear()
        worst_um = max(errors_um, default=np.nan)
        print(f"{pathology}: found in {len(errors_um)} of {EYE_COUNT}, worst {worst_um:.0f} µm")


def crop_volume(volume, bscans, columns):
    indices = range(volume.bscan_count)[bscans]
    points = [np.linspace(*volume.scan_lines[index], volume.width)[columns] for index in indices]

    def read_bscan(index):
        bscan = volume.read_bscan(indices[index])
        return replace(bscan, values=np.ascontiguousarray(bscan.values[:, columns]))

    return replace(
        volume,
        bscan_count=len(indices),
        width=len(points[0]),
        read_bscan=read_bscan,
        scan_lines=tuple(ScanLine(tuple(line[0]), tuple(line[-1])) for line in points),
    )


def print_scanner_errors(path):
    analysis = analyze_volume(open_volume(path))
    volume = analysis.volume
    zones = ElementTree.parse(path).iter("Zone")
    expected_mm = {zone.findtext("Name"): float(zone.findtext("AvgThickness")) for zone in zones}
    bscan_count = round(2 * FIXATION_ERROR_UM / get_slice_um(volume))
    column_count = round(2 * FIXATION_ERROR_UM / volume.lateral_um)
    crops = [(slice(bscan_count, None), slice(None)), (slice(-bscan_count), slice(None))]
    crops += [(slice(None), slice(column_count, None)), (slice(None), slice(-column_count))]
    decentered = [analyze_volume(crop_volume(volume, *crop)) for crop in crops]

    print(f"\n{path.parent.name}: fovea at {analysis.measurements.fovea_offset}")
    for name, offset in (("scan", SCAN_CENTER), ("fovea", None)):
        actual_um, *decentered_um = (
            measure_volume(item.volume, item.segmentations, center_offset=offset).etdrs_um
            for item in (analysis, *decentered)
        )
        errors = np.abs([actual_um[sector] - 1000 * mm for sector, mm in expected_mm.items()])
        changes = ", ".join(f"{item['C0'] - actual_um['C0']:+.1f}" for item in decentered_um)
        print(f"center {name}: sector error mean {errors.mean():.1f}, worst {errors.max():.1f} µm")
        print(f"center {name}: poor fixation changes C0 by {changes} µm")


if __name__ == "__main__":
    print_fovea_errors()
    if data_directory := os.environ.get("OCTVIEWER_TEST_DATA"):
        for index_path in sorted(Path(data_directory).glob("heyex_xml/*/*.xml")):
            print_scanner_errors(index_path)
