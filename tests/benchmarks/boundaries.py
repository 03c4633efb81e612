"""Accuracy of the ILM and BM: `python -m tests.benchmarks.boundaries [--eyes N] [--classical]`.

With OCTVIEWER_TEST_DATA set, it also compares with the scanner's own segmentation.
"""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from octviewer.phantom.parameters import Pathology, replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.sampling import sample_eyes
from octviewer.preprocessing.crop import find_crop_region
from octviewer.scans.pixels import build_bscan
from octviewer.scans.volume import Volume
from octviewer.segmentation.bundle import load_segmentation_bundle
from octviewer.segmentation.consistency import apply_neighbor_consistency
from octviewer.segmentation.segmenter import Segmenter
from tests.support.boundary_errors import (
    compute_errors_um,
    compute_etdrs_errors_um,
    compute_vol_errors_px,
    simulate_bscan,
    trace_volume,
)

PRESETS = ("spectralis", "cirrus", "optovue")
OUTLIER_UM = 20


def segment_with_network(segmenter, volume):
    images = (volume.read_bscan(index).to_uint8() for index in range(volume.bscan_count))
    segmentations = [segmenter.segment([(image, find_crop_region(image))])[0] for image in images]
    return [item.boundaries for item in apply_neighbor_consistency(segmentations, volume)]


def print_scanner_errors(data_directory, segment_volume):
    print("\nAgainst the scanner")
    for directory in sorted((data_directory / "heyex_xml").iterdir()):
        errors = np.abs(list(compute_etdrs_errors_um(directory, segment_volume).values()))
        print(f"{directory.name}: ETDRS mean {errors.mean():.1f} µm, worst {errors.max():.1f} µm")
    for path in sorted((data_directory / "vol").glob("*.vol")):
        for name, errors in zip(
            ("ILM", "BM"), compute_vol_errors_px(path, segment_volume), strict=True
        ):
            coverage = np.isfinite(errors).mean()
            print(f"{path.name}: {name} {np.nanmean(np.abs(errors)):.2f} px, {coverage:.1%} found")


def print_phantom_errors(preset, eye_count, seed, segment_volume):
    print(f"\n{preset}: mean error in µm, fraction beyond {OUTLIER_UM} µm, fraction found")
    durations_s = []
    for pathology in Pathology:
        base = replace_parameters(load_preset(preset), {"pathology": pathology})
        errors = []
        for eye in sample_eyes(base, eye_count, seed):
            image, expected = simulate_bscan(eye)
            read_bscan = [build_bscan(image)].__getitem__
            volume = Volume(
                Path(), "phantom", 1, *image.shape[::-1], read_bscan, axial_um=eye.scan.axial_um
            )
            start = time.process_time()
            [actual] = segment_volume(volume)
            durations_s.append(time.process_time() - start)
            errors.append(compute_errors_um(actual, expected, eye.scan.axial_um))
        cells = [
            f"{name} {np.nanmean(um):5.1f} {np.mean(um > OUTLIER_UM):6.1%} {np.mean(um >= 0):6.1%}"
            for name, um in zip(("ILM", "BM"), np.abs(np.hstack(errors)), strict=True)
        ]
        print(f"{pathology:7}", *cells, sep="   ")
    print(f"{1000 * np.median(durations_s):.1f} ms of CPU time per B-scan")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--eyes", type=int, default=10, help="for each pathology and preset")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--classical", action="store_true", help="instead of the network")
    options = parser.parse_args()
    segment = trace_volume
    if not options.classical:
        segment = partial(segment_with_network, Segmenter(load_segmentation_bundle()))
    cv2.setNumThreads(1)
    for preset in PRESETS if options.eyes else ():
        print_phantom_errors(preset, options.eyes, options.seed, segment)
    if data_directory := os.environ.get("OCTVIEWER_TEST_DATA"):
        print_scanner_errors(Path(data_directory), segment)
