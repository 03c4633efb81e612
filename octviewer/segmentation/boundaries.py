"""Layer boundaries by name, for one B-scan and for a volume.

A boundary is a row position for each column of the original image, and NaN where it is absent.
Pixel row r spans the positions r to r + 1.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from octviewer.core.arrays import Float32Array

ILM = "ILM"
"""The inner limiting membrane."""
BM = "BM"
"""Bruch's membrane."""


@dataclass(frozen=True, eq=False)
class LayerBoundaries:
    """The boundaries of one B-scan. They include `ILM` and `BM`."""

    rows: Mapping[str, Float32Array]

    @classmethod
    def create_empty(cls, width: int) -> Self:
        return cls({name: np.full(width, np.nan, np.float32) for name in (ILM, BM)})

    def __getitem__(self, name: str) -> Float32Array:
        return self.rows[name]

    @property
    def ilm(self) -> Float32Array:
        return self.rows[ILM]

    @property
    def bm(self) -> Float32Array:
        return self.rows[BM]


@dataclass(frozen=True, eq=False)
class VolumeBoundaries(Sequence[LayerBoundaries]):
    """The boundaries of a volume. Indexing gives a view of one B-scan's."""

    rows: Mapping[str, Float32Array]
    """For each boundary, an array of shape (B-scan, column)."""
    widths: tuple[int, ...]
    """Each B-scan's column count. The arrays are padded with NaN to the largest."""

    @classmethod
    def stack(cls, bscans: Iterable[LayerBoundaries]) -> Self:
        """Copy `bscans` into one array for each name that any of them has."""
        bscans = list(bscans)
        widths = tuple(len(bscan.ilm) for bscan in bscans)
        names = dict.fromkeys(name for bscan in bscans for name in bscan.rows)
        shape = len(bscans), max(widths, default=0)
        rows = {name: np.full(shape, np.nan, np.float32) for name in names or (ILM, BM)}
        for index, bscan in enumerate(bscans):
            for name, positions in bscan.rows.items():
                rows[name][index, : widths[index]] = positions
        return cls(rows, widths)

    def __len__(self) -> int:
        return len(self.widths)

    def __getitem__(self, index: int) -> LayerBoundaries:  # type: ignore[override]
        width = self.widths[index]
        return LayerBoundaries({name: rows[index, :width] for name, rows in self.rows.items()})
