"""A reproducible random sample of real B-scans, to compare with the phantom."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from octviewer.core.arrays import Float32Array
from octviewer.core.errors import InputError
from octviewer.preprocessing.masking import extract_masked_image
from octviewer.scans.discovery import find_scans
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_scan
from octviewer.scans.volume import BScan, Volume


def sample_bscans(
    paths: Sequence[Path], max_count: int, *, keep_margins: bool = False
) -> Iterator[tuple[Float32Array, Volume, BScan]]:
    """Yield the `extract_masked_image` of up to `max_count` B-scans, skipping unreadable ones."""
    candidates: list[tuple[Volume, int]] = []
    cause = "no scans found"
    for path in find_scans(paths):
        try:
            for volume in open_scan(path):
                candidates += [(volume, index) for index in range(volume.bscan_count)]
        except ScanError as error:
            cause = str(error)
    count = 0
    for position in np.random.default_rng(0).permutation(len(candidates)):
        volume, index = candidates[position]
        try:
            bscan = volume.read_bscan(index)
        except ScanError as error:
            cause = str(error)
            continue
        image = bscan.to_float32() if keep_margins else extract_masked_image(bscan)
        if np.isfinite(image).mean() < 0.25:
            cause = "nearly all margin"
            continue
        yield image, volume, bscan
        count += 1
        if count == max_count:
            return
    if not count:
        raise InputError(f"nothing to compare with in {', '.join(map(str, paths[:3]))}: {cause}")
