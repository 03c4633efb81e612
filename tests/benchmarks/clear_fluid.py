"""Chooses a segmentation card's thresholds for clear fluid.

`python -m tests.benchmarks.clear_fluid DIRECTORY [--count N] [--segmentation-model PATH]`, where
DIRECTORY has a labels.csv. Only its `train` split is read. For each threshold, the table gives the
percentage of B-scans that it flags, by scanner and label.
"""

import argparse
import csv
import random
from collections import defaultdict
from pathlib import Path

import numpy as np

from octviewer.preprocessing.crop import find_crop_region
from octviewer.scans.loading import open_volume
from octviewer.segmentation.bundle import load_segmentation_bundle
from octviewer.segmentation.segmenter import Segmenter

NO_FLUID_LABELS = ("NORMAL", "DRUSEN")
FLUID_LABELS = ("DME", "CSR", "CNV")
THRESHOLDS = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.02)


def sample_paths(directory, count):
    """Return up to `count` scans for each scanner and dry label, a third as many if wet."""
    paths = defaultdict(dict)
    with (directory / "labels.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    random.Random(0).shuffle(rows)
    for row in rows:
        if (
            row["label"] in NO_FLUID_LABELS + FLUID_LABELS
        ):  # one scan per patient, where there are ids
            paths[row["label"], row["scanner"]][row["patient"] or row["file"]] = row["file"]
    return {
        (label, scanner): list(files.values())[: count if label in NO_FLUID_LABELS else count // 3]
        for (label, scanner), files in sorted(paths.items())
    }


def measure_fluid_fractions(segmenter, path):
    image = open_volume(path).read_bscan(0).to_uint8()
    [(fluid, _)] = segmenter.infer([(image, find_crop_region(image))])
    thresholds = segmenter.bundle.card.thresholds
    return fluid.irf * thresholds.clear_irf_fraction, fluid.srf * thresholds.clear_srf_fraction


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--segmentation-model")
    options = parser.parse_args()
    segmenter = Segmenter(load_segmentation_bundle(options.segmentation_model))
    print(" " * 28, *(f"{threshold:7g}" for threshold in THRESHOLDS))
    for (label, scanner), files in sample_paths(options.directory, options.count).items():
        fractions = np.array(
            [measure_fluid_fractions(segmenter, options.directory / file) for file in files]
        )
        for name, values in zip(("IRF", "SRF"), fractions.T, strict=True):
            rates = (f"{np.mean(values >= threshold):7.0%}" for threshold in THRESHOLDS)
            print(f"{label:7}{scanner:11}n={len(files):<4}{name} ", *rates, flush=True)


if __name__ == "__main__":
    main()
