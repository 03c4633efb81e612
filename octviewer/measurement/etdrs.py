"""The ETDRS grid: thickness and volume in nine sectors within circles of 1, 3 and 6 mm."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from octviewer.measurement.thickness import ThicknessMap
from octviewer.scans.volume import Laterality

SECTOR_NAMES = ("C0", "S1", "N1", "I1", "T1", "S2", "N2", "I2", "T2")
RADII_MM = (0.5, 1.5, 3.0)
MIN_COVERAGE = 0.8
"""The fraction of a sector that must have a thickness for its mean to be reported."""
_SAMPLES_PER_AXIS = 64

Side = Literal["center", "up", "down", "left", "right"]


@dataclass(frozen=True)
class Sector:
    """Angles are counterclockwise from the right of the screen, so up is 90°."""

    side: Side
    ring: int
    inner_mm: float
    outer_mm: float
    start_deg: float
    span_deg: float

    @property
    def area_mm2(self) -> float:
        return np.pi * (self.outer_mm**2 - self.inner_mm**2) * self.span_deg / 360

    @property
    def label_position_mm(self) -> tuple[float, float]:
        """The (x, y) offset of the sector's label from the grid's center, with y downwards."""
        radius = (self.inner_mm + self.outer_mm) / 2 if self.ring else 0
        angle = np.radians(self.start_deg + self.span_deg / 2)
        return float(radius * np.cos(angle)), float(-radius * np.sin(angle))

    def get_name(self, laterality: Laterality | None) -> str | None:
        """Return one of `SECTOR_NAMES`, or None if the name depends on an unknown `laterality`."""
        letters = {"center": "C", "up": "S", "down": "I"}
        if laterality:  # In a right eye's fundus image, nasal is on the right.
            nasal, temporal = (
                ("right", "left") if laterality == Laterality.RIGHT else ("left", "right")
            )
            letters |= {nasal: "N", temporal: "T"}
        return f"{letters[self.side]}{self.ring}" if self.side in letters else None


_SIDES: tuple[Side, ...] = ("right", "up", "left", "down")
SECTORS = (
    Sector("center", 0, 0, RADII_MM[0], 0, 360),
    *(
        Sector(side, ring, RADII_MM[ring - 1], RADII_MM[ring], 90 * quadrant - 45, 90)
        for ring in (1, 2)
        for quadrant, side in enumerate(_SIDES)
    ),
)


def compute_sector_means(
    thickness: ThicknessMap, center_mm: tuple[float, float], min_coverage: float = MIN_COVERAGE
) -> dict[Sector, float | None]:
    """Return the mean in each of `SECTORS`, or None where its coverage is below `min_coverage`."""
    left, top, right, bottom = thickness.extent_mm
    height, width = thickness.values_um.shape
    x, y = _get_sample_offsets_mm()
    column = np.floor((x + center_mm[0] - left) * (width / (right - left))).astype(int)
    row = np.floor((y + center_mm[1] - top) * (height / (bottom - top))).astype(int)
    values = thickness.values_um[row.clip(0, height - 1), column.clip(0, width - 1)]
    valid = (row >= 0) & (row < height) & (column >= 0) & (column < width) & np.isfinite(values)
    return {
        sector: float(samples[is_valid].mean()) if is_valid.mean() >= min_coverage else None
        for sector, samples, is_valid in zip(SECTORS, values, valid, strict=True)
    }


def compute_sector_volumes_nl(
    heights: ThicknessMap, center_mm: tuple[float, float]
) -> dict[Sector, float | None]:
    """Return the volume in each of `SECTORS`, or None where its coverage is below `MIN_COVERAGE`.

    Each pixel counts in one sector, so the sectors never add up to more than the whole map.
    """
    rows, columns = np.divmod(np.flatnonzero(heights.values_um > 0), heights.values_um.shape[1])
    x, y = heights.get_position_mm(rows, columns)
    x = x - center_mm[0]
    y = y - center_mm[1]
    ring = np.searchsorted(np.square(RADII_MM), x * x + y * y)
    quadrant = np.where(np.abs(x) >= np.abs(y), np.where(x > 0, 0, 2), np.where(y < 0, 1, 3))
    sector_index = np.where(ring == 0, 0, 1 + len(_SIDES) * (ring - 1) + quadrant)
    sums_um = np.bincount(sector_index, heights.values_um[rows, columns], len(SECTORS))
    volumes_nl = (sums_um * np.prod(heights.pixel_size_mm)).tolist()
    means = compute_sector_means(heights, center_mm)
    return {
        sector: None if means[sector] is None else volumes_nl[index]
        for index, sector in enumerate(SECTORS)
    }


@cache
def _get_sample_offsets_mm() -> tuple[np.ndarray, np.ndarray]:
    """Return x and y of the sample points, with a row for each sector and equal area per point."""
    steps = (np.arange(_SAMPLES_PER_AXIS) + 0.5) / _SAMPLES_PER_AXIS
    points = np.array(
        [
            np.outer(
                np.sqrt(sector.inner_mm**2 + steps * (sector.outer_mm**2 - sector.inner_mm**2)),
                np.exp(-1j * np.radians(sector.start_deg + steps * sector.span_deg)),
            ).ravel()
            for sector in SECTORS
        ]
    )
    return points.real.copy(), points.imag.copy()
