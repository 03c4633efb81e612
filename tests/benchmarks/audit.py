"""Recall and cost of `audit`: `python -m tests.benchmarks.audit DIR [--scans N]... [--seed S]`.

Needs OCTVIEWER_TEST_DATA. A has N real scans. B has N/4, half of them transformed duplicates.
The thresholds were tuned on seeds 0 and 1.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support.duplicates import choose_transforms, encode_duplicate


def write_datasets(source, directory, scan_count, seed):
    """Return each duplicate's transforms by name. A is padded with duplicates of its own scans."""
    rng = np.random.default_rng(seed)
    with (source / "labels.csv").open() as file:
        names = rng.permutation([row["file"] for row in csv.DictReader(file)])
    paths = [source / name for name in names]
    originals = paths[: scan_count // 8]
    only_b = paths[scan_count // 8 : scan_count // 4]
    only_a = paths[scan_count // 4 :]
    for side, selected in ("a", (originals + only_a)[:scan_count]), ("b", only_b):
        (directory / side).mkdir(parents=True)
        for path in selected:
            shutil.copyfile(path, directory / side / path.name)

    def write_duplicate(path, transforms, prefix):
        with Image.open(path) as image:
            content = encode_duplicate(image.convert("L"), transforms, rng)
        (directory / f"{prefix}-{path.name}").write_bytes(content)

    for index in range(scan_count - len(originals) - len(only_a)):
        write_duplicate(only_a[index % len(only_a)], ["shifted"], f"a/padding{index}")
    transforms = {path.name: choose_transforms(index, rng) for index, path in enumerate(originals)}
    for path in originals:
        write_duplicate(path, transforms[path.name], "b/copy")
    return transforms


def measure_audit(directory, transforms_by_name):
    arguments = ["audit", directory / "a", directory / "b", "--out", directory]
    command = [sys.executable, "-m", "octviewer", *arguments]
    usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)[2]
    print(f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB")
    with (directory / "duplicates.csv").open() as file:
        pairs = {(Path(row["a"]).name, Path(row["b"]).name) for row in csv.DictReader(file)}
    totals, detected = Counter(), Counter()
    for name, transforms in transforms_by_name.items():
        for group in transforms[0] if len(transforms) == 1 else "mixed", "all":
            totals[group] += 1
            detected[group] += (name, f"copy-{name}") in pairs
    print(", ".join(f"{group} {detected[group]}/{totals[group]}" for group in sorted(totals)))
    print(len(pairs) - detected["all"], "other pairs, which may be duplicates in the source data")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path, help="a new directory for images and results")
    parser.add_argument("--scans", type=int, action="append")
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    source = Path(os.environ["OCTVIEWER_TEST_DATA"], "scans")
    for scan_count in options.scans or (2000, 8000):
        print(f"{scan_count:,} against {scan_count // 4:,}")
        directory = options.directory / str(scan_count)
        measure_audit(directory, write_datasets(source, directory, scan_count, options.seed))
