"""The segmentation of one B-scan, in the coordinates of its original image."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from octviewer.core.arrays import UInt8Array
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.classes import BOUNDARY_CLASSES, UNKNOWN


@dataclass(frozen=True, eq=False)
class BScanSegmentation:
    boundaries: LayerBoundaries
    """Every name in `BOUNDARY_CLASSES`. All are NaN in an A-scan that was not segmented."""
    lesions: UInt8Array
    """For each pixel, one of `LESIONS`, or 0."""

    @classmethod
    def create_empty(cls, shape: tuple[int, int]) -> Self:
        rows = {name: np.full(shape[1], np.nan, np.float32) for name in BOUNDARY_CLASSES}
        return cls(LayerBoundaries(rows), np.zeros(shape, np.uint8))

    def get_class(self, x: int, y: int) -> int:
        """Return one pixel of `to_class_map`."""
        rows = {name: rows[x : x + 1] for name, rows in self.boundaries.rows.items()}
        ascan = BScanSegmentation(LayerBoundaries(rows), self.lesions[:, x : x + 1])
        return int(ascan.to_class_map()[y, 0])

    def to_class_map(self) -> UInt8Array:
        """Return each pixel's index in `CLASS_NAMES`."""
        centers = np.arange(len(self.lesions), dtype=np.float32)[:, None] + 0.5
        classes = np.zeros_like(self.lesions)
        for name, member in BOUNDARY_CLASSES.items():
            if member.name not in ("SRF", "PED"):  # `lesions` holds these
                classes[centers >= self.boundaries[name]] = member
        # A manual edit can give an unsegmented A-scan only some of its boundaries.
        rows = np.array(list(self.boundaries.rows.values()))
        classes[:, np.isnan(rows).any(axis=0)] = UNKNOWN
        return np.where(self.lesions > 0, self.lesions, classes)
