"""Thickness between two layer boundaries, along each A-scan and as an en face map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from octviewer.core.arrays import Float32Array
from octviewer.measurement.en_face import Extent, interpolate_en_face
from octviewer.scans.volume import ScanLine
from octviewer.segmentation.boundaries import BM, ILM, LayerBoundaries, VolumeBoundaries
from octviewer.segmentation.classes import BOUNDARY_CLASSES, LESIONS

LAYER_BOUNDARIES = {
    BOUNDARY_CLASSES[upper].name: (upper, lower)
    for upper, lower in pairwise(BOUNDARY_CLASSES)
    if BOUNDARY_CLASSES[upper] not in LESIONS
}
"""The upper and lower boundary of each layer. A layer includes the IRF inside it."""
LAYER_NAMES = tuple(LAYER_BOUNDARIES)


@dataclass(frozen=True)
class ThicknessMap:
    values_um: Float32Array
    """NaN outside the scanned area, and where a boundary is absent."""
    extent_mm: Extent
    """The outer edges as left, top, right, bottom, in the coordinates of `ScanLine`."""

    @property
    def pixel_size_mm(self) -> tuple[float, float]:
        left, top, right, bottom = self.extent_mm
        height, width = self.values_um.shape
        return (right - left) / width, (bottom - top) / height

    def get_position_mm(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return x and y of the pixels' centers."""
        left, top = self.extent_mm[:2]
        dx, dy = self.pixel_size_mm
        return left + (column + 0.5) * dx, top + (row + 0.5) * dy

    def compute_volume_nl(self) -> float | None:
        """Integrate the map (1 µm × 1 mm² = 1 nL). Return None if it is all NaN."""
        is_valid = np.isfinite(self.values_um)
        if not is_valid.any():
            return None
        return float(self.values_um[is_valid].sum() * np.prod(self.pixel_size_mm))


def compute_thickness_um(
    boundaries: LayerBoundaries | VolumeBoundaries,
    axial_um: float,
    *,
    upper: str = ILM,
    lower: str = BM,
) -> Float32Array:
    """Return each A-scan's distance from `upper` to `lower`, or 0 where edited boundaries cross."""
    return np.maximum(boundaries.rows[lower] - boundaries.rows[upper], 0) * np.float32(axial_um)


def build_en_face_map(rows: np.ndarray, scan_lines: Sequence[ScanLine]) -> ThicknessMap:
    """Map one value per A-scan. Raises InputError if `scan_lines` cover no area."""
    return ThicknessMap(*interpolate_en_face(rows, scan_lines))


class HeightMaps:
    """The en face maps of a volume's layers and lesions, each built when it is first needed."""

    def __init__(
        self,
        boundaries: VolumeBoundaries,
        lesion_heights_px: Mapping[str, Float32Array],
        axial_um: float,
        columns: slice,
        scan_lines: Sequence[ScanLine],
    ) -> None:
        """`columns` selects the A-scans that `scan_lines` span."""
        self._boundaries = boundaries
        self._lesion_heights_px = lesion_heights_px
        self._axial_um = axial_um
        self._columns = columns
        self._scan_lines = scan_lines
        self._maps: dict[str, ThicknessMap] = {}

    def get_map(self, name: str) -> ThicknessMap:
        """`name` is a key of `LAYER_BOUNDARIES` or of `lesion_heights_px`."""
        if name not in self._maps:
            if name in LAYER_BOUNDARIES:
                upper, lower = LAYER_BOUNDARIES[name]
                heights_px = compute_thickness_um(self._boundaries, 1, upper=upper, lower=lower)
            else:
                heights_px = self._lesion_heights_px[name]
            self._maps[name] = self.build_map(heights_px)
        return self._maps[name]

    def build_map(self, heights_px: Float32Array) -> ThicknessMap:
        return build_en_face_map(heights_px[:, self._columns] * self._axial_um, self._scan_lines)


def get_scan_center_mm(scan_lines: Sequence[ScanLine]) -> tuple[float, float]:
    midpoints = np.array(scan_lines, float).mean(axis=1)
    x, y = (midpoints.min(axis=0) + midpoints.max(axis=0)) / 2
    return float(x), float(y)
