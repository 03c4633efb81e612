"""Reader for NumPy's .npy."""

from pathlib import Path

import numpy as np

from octviewer.scans.errors import NoScansError
from octviewer.scans.pixels import build_bscan
from octviewer.scans.readers.arrays import EXPECTED_SHAPE, infer_layout, reject_label_mask
from octviewer.scans.signatures import Format
from octviewer.scans.volume import BScan, Volume


def open_npy(path: Path) -> list[Volume]:
    with path.open("rb") as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    if not (layout := infer_layout(shape, dtype)):
        raise NoScansError(
            f"an array of shape {shape} and type {dtype.name}: B-scans need {EXPECTED_SHAPE}"
        )
    layout.validate()

    def read_samples(index: int) -> np.ndarray:
        return layout.read_samples(np.load(path, mmap_mode="r"), index)

    def read_bscan(index: int) -> BScan:
        return build_bscan(read_samples(index))

    reject_label_mask(read_samples(layout.bscan_count // 2), path.name)
    return [Volume(path, Format.NPY, layout.bscan_count, layout.width, layout.height, read_bscan)]
