"""Lesion heights along each A-scan, and the drusen and macular hole that they show."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from msgspec import Struct

from octviewer.core.arrays import BoolArray, Float32Array, find_runs
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.classes import LESIONS, SegmentationClass
from octviewer.segmentation.result import BScanSegmentation

LESION_NAMES = tuple(lesion.name for lesion in LESIONS)
MAX_DRUSEN_WIDTH_UM = 500
"""At half of an RPE elevation's height. It admits large and confluent soft drusen."""
_MAX_FLOOR_RATIO = 0.05
"""Of the B-scan's median neuroretinal thickness. Atrophy and lamellar holes leave more tissue."""
_MAX_GAP_RATIO = 0.3
"""A hole's wall is where the neuroretina reaches this fraction of its median thickness."""
_MIN_FLOOR_COLUMNS = 3
_MAX_UNSEGMENTED_WALL_FRACTION = 1 / 3
"""Of a gap's width. The segmenter is often uncertain in the few A-scans at a vertical wall."""


class Length(Struct, frozen=True):
    px: float
    um: float | None
    """None if the pixel spacing is unknown."""

    @classmethod
    def from_pixels(cls, px: float, spacing_um: float | None) -> Self:
        return cls(px, px * spacing_um if spacing_um else None)

    def __str__(self) -> str:
        return f"{self.px:.0f} px" if self.um is None else f"{self.um:.0f} µm"


class MacularHole(Struct, frozen=True):
    """A full-thickness hole, on the B-scan where it is widest."""

    bscan_index: int
    minimum_diameter: Length
    base_diameter: Length | None
    """At the RPE, across the undercut gap. None if an end of the gap was not segmented."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _BScanProfile:
    """In pixels. The arrays have a value for each A-scan."""

    heights: dict[str, Float32Array]
    inner_retina: Float32Array
    elevation_widths: Float32Array
    hole_diameters: tuple[int, int | None] | None


_PROFILE_CACHE = WeakKeyDictionary[BScanSegmentation, _BScanProfile]()


class VolumeLesions:
    """Arrays are in pixels, by (B-scan, A-scan), and NaN where the A-scan was not segmented."""

    def __init__(self, segmentations: Sequence[BScanSegmentation]) -> None:
        self.segmentations = segmentations
        self._profiles = [_get_profile(segmentation) for segmentation in segmentations]
        self.heights_px = {
            name: _stack_rows(profile.heights[name] for profile in self._profiles)
            for name in LESION_NAMES
        }
        self.inner_retina_px = _stack_rows(profile.inner_retina for profile in self._profiles)
        """From the ILM to the top of the INL, without the IRF between them."""

    def get_areas_px(self, name: str) -> Float32Array:
        """Return the lesion's area in each B-scan, or NaN where no A-scan was segmented."""
        heights = self.heights_px[name]
        return np.where(np.isnan(heights).all(axis=1), np.nan, np.nansum(heights, axis=1))

    def get_total_areas_px(self) -> dict[str, int]:
        """Empty if no A-scan was segmented."""
        return {
            name: int(np.nansum(heights, dtype=np.float64))
            for name, heights in self.heights_px.items()
            if not np.isnan(heights).all()
        }

    def get_drusen_heights_px(self, lateral_um: float) -> Float32Array:
        widths_px = _stack_rows(profile.elevation_widths for profile in self._profiles)
        is_wide = np.pad(widths_px * lateral_um > MAX_DRUSEN_WIDTH_UM, ((1, 1), (0, 0)))
        # A B-scan that is tangent to a wide PED shows a narrow elevation.
        is_excluded = is_wide[:-2] | is_wide[1:-1] | is_wide[2:]
        return np.where(is_excluded, np.float32(0), self.heights_px["PED"])

    def get_max_ped_height(self, axial_um: float | None) -> Length | None:
        height_px = float(np.fmax.reduce(self.heights_px["PED"], axis=None))
        return None if np.isnan(height_px) else Length.from_pixels(height_px, axial_um)

    def get_hole(self, lateral_um: float | None) -> MacularHole | None:
        diameters = {
            index: profile.hole_diameters
            for index, profile in enumerate(self._profiles)
            if profile.hole_diameters
        }
        if not diameters:
            return None
        bscan_index = max(diameters, key=lambda index: diameters[index][0])
        minimum_px, base_px = diameters[bscan_index]
        base = Length.from_pixels(base_px, lateral_um) if base_px else None
        return MacularHole(bscan_index, Length.from_pixels(minimum_px, lateral_um), base)


def _stack_rows(rows: Iterable[Float32Array]) -> Float32Array:
    """Pad `rows` with NaN to the longest."""
    rows = list(rows)
    stacked = np.full((len(rows), max(map(len, rows))), np.nan, np.float32)
    for index, row in enumerate(rows):
        stacked[index, : len(row)] = row
    return stacked


def _get_profile(segmentation: BScanSegmentation) -> _BScanProfile:
    """Cached, so that an edit costs one B-scan's pixels and not the volume's."""
    if segmentation not in _PROFILE_CACHE:
        _PROFILE_CACHE[segmentation] = _compute_profile(segmentation)
    return _PROFILE_CACHE[segmentation]


def _compute_profile(segmentation: BScanSegmentation) -> _BScanProfile:
    boundaries = segmentation.boundaries
    lesion_rows = np.flatnonzero(segmentation.lesions.any(axis=1))
    mask = segmentation.lesions[lesion_rows]
    # A lesion that a user painted on an unsegmented A-scan counts.
    is_measured = np.isfinite(boundaries.ilm) | mask.any(axis=0)
    baseline = np.where(is_measured, np.float32(0), np.float32(np.nan))
    heights = {
        lesion.name: baseline + (mask == lesion.value).sum(axis=0, dtype=np.uint16)
        for lesion in LESIONS
    }
    inl_top = boundaries["IPL_INL"]
    is_inner_irf = (mask == SegmentationClass.IRF.value) & (lesion_rows[:, None] + 0.5 < inl_top)
    inner_retina = inl_top - boundaries.ilm - is_inner_irf.sum(axis=0, dtype=np.uint16)
    return _BScanProfile(
        heights=heights,
        inner_retina=np.maximum(inner_retina, 0),
        elevation_widths=_measure_elevation_widths(heights["PED"]),
        hole_diameters=_measure_hole(boundaries, heights["SRF"] > 0),
    )


def _measure_elevation_widths(ped_heights: Float32Array) -> Float32Array:
    """Return, in each A-scan, the full width at half maximum of its RPE elevation."""
    widths = np.zeros_like(ped_heights)
    for elevation in find_runs(ped_heights > 0):
        heights = ped_heights[elevation]
        peaks = find_runs(heights >= heights.max() / 2)
        widths[elevation] = max(peak.stop - peak.start for peak in peaks)
    return widths


def _measure_hole(boundaries: LayerBoundaries, has_srf: BoolArray) -> tuple[int, int | None] | None:
    """Return the minimum and base diameter of the widest gap with retina on both of its sides.

    A wall among unsegmented A-scans is taken to be in their middle.
    """
    neuroretina = boundaries["RPE_TOP"] - boundaries.ilm
    is_segmented = np.isfinite(neuroretina)
    if not is_segmented.any():
        return None
    ratios = neuroretina / max(float(np.median(neuroretina[is_segmented])), 1)
    is_floor = ratios < _MAX_FLOOR_RATIO
    is_gap = ~is_segmented | (ratios < _MAX_GAP_RATIO)

    def measure_width(run: slice) -> int | None:
        if run.start == 0 or run.stop == len(is_segmented):
            return None
        width = run.stop - run.start
        unsegmented = int(is_segmented[run].argmax() + is_segmented[run][::-1].argmax())
        is_measurable = unsegmented <= _MAX_UNSEGMENTED_WALL_FRACTION * width
        return width - unsegmented // 2 if is_measurable else None

    gaps = [run for run in find_runs(is_gap) if is_floor[run].sum() >= _MIN_FLOOR_COLUMNS]
    gap = max(gaps, key=lambda run: run.stop - run.start, default=None)
    if not (gap and (minimum_diameter := measure_width(gap))):
        return None
    base = next(run for run in find_runs(is_gap | has_srf) if run.stop >= gap.stop)
    return minimum_diameter, measure_width(base)
