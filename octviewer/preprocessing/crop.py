"""Cropping a scanner's export to its B-scan, without fundus image, header, footer or border."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from octviewer.core.arrays import UInt8Array
from octviewer.scans.volume import BScan

_GRAY_TOLERANCE = 4
_PROFILE_ROWS = 48


@dataclass(frozen=True)
class CropRegion:
    left: int
    top: int
    width: int
    height: int
    inverted: bool = False
    """Dark tissue on a white background."""

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def extract(self, image: np.ndarray) -> np.ndarray:
        """The region of `image`, with bright tissue."""
        return np.ascontiguousarray(self.to_bright_tissue(image[self.slices]))

    def to_bright_tissue(self, image: np.ndarray) -> np.ndarray:
        """Undo the inversion, if any. `image` is uint8, or floating point from 0 to 1."""
        if not self.inverted:
            return image
        return ~image if image.dtype == np.uint8 else 1 - image


def crop_bscan(bscan: BScan) -> tuple[UInt8Array, CropRegion]:
    """The cropped image with bright tissue, and its region in the original image."""
    image = bscan.to_uint8()
    crop = find_crop_region(image)
    return crop.extract(image), crop


def find_crop_region(image: UInt8Array) -> CropRegion:
    crop = _trim_borders(image, CropRegion(0, 0, image.shape[1], image.shape[0]))
    start, stop = _find_layered_columns(image[crop.slices])
    if stop - start < crop.width:
        crop = _trim_borders(image, replace(crop, left=crop.left + start, width=stop - start))
    return replace(crop, inverted=_is_inverted(image[crop.slices]))


def _trim_borders(image: UInt8Array, crop: CropRegion) -> CropRegion:
    rows = image[crop.slices]
    # A uniform black strip at the top may be the vitreous of a noiseless B-scan.
    top = _count_border_rows(rows, keep_black=True)
    bottom = _count_border_rows(rows[::-1])
    columns = rows[top : len(rows) - bottom].T
    left = _count_border_rows(columns)
    right = _count_border_rows(columns[::-1])
    return CropRegion(
        crop.left + left, crop.top + top, crop.width - left - right, crop.height - top - bottom
    )


def _count_border_rows(image: UInt8Array, *, keep_black: bool = False) -> int:
    """The height of a header or border: uniform apart from any text, with a sharp edge."""
    rows = image[: int(0.42 * len(image)), :: max(image.shape[1] // 96, 1)]
    step = max(len(image) // 100, 2)
    if len(rows) <= step or np.bincount(rows[step // 2] // 8).max() < rows.shape[1] // 3:
        return 0
    background = np.full(len(rows), np.bincount(rows[: 2 * step].ravel()).argmax())
    # A gradient changes little between rows, while the image starts with a step.
    row_medians = np.median(rows, axis=1).astype(int)
    median_steps: np.ndarray = np.diff(row_medians, prepend=row_medians[0])
    is_small_step = np.abs(median_steps) <= 3
    is_gradient = np.logical_and.accumulate(is_small_step)
    deviations: np.ndarray = rows - row_medians[:, None]
    is_near_median = np.abs(deviations) <= 1
    is_uniform = is_near_median.mean(axis=1) > 0.6
    background = np.where(is_gradient & is_uniform, row_medians, background)
    background_fraction = (np.abs(rows - background[:, None]) <= _GRAY_TOLERANCE).mean(axis=1)
    running_fraction = np.cumsum(background_fraction) / np.arange(1, len(background_fraction) + 1)
    is_edge = (
        (background_fraction[:-step] > 0.97)
        & (background_fraction[step:] < 0.75)
        & (running_fraction[:-step] > 0.65)
    )
    if not is_edge.any():
        return 0
    end = int(np.flatnonzero(is_edge)[-1]) + 1
    return (
        0 if keep_black and background[0] < 16 and background_fraction[:end].min() > 0.97 else end
    )


def _find_layered_columns(image: UInt8Array) -> tuple[int, int]:
    """The B-scan's column range. Splits at each seam that has a retina on one side only."""
    height, width = image.shape
    profiles = cv2.resize(image, (width, _PROFILE_ROWS), interpolation=cv2.INTER_AREA)
    min_width = max(min(0.4 * height, 0.25 * width), 16)
    start, stop = 0, width
    for seam in _find_seams(profiles)[:8]:
        if min(seam - start, stop - seam) >= min_width:
            left = _score_layering(profiles[:, start:seam])
            right = _score_layering(profiles[:, seam:stop])
            if left < 0.3 * right and right > 0:
                start = seam
            elif right < 0.3 * left and left > 0:
                stop = seam
    return start, stop


def _find_seams(profiles: np.ndarray) -> list[int]:
    """Columns at which the whole depth profile changes at once, strongest first."""
    lag = max(profiles.shape[1] // 400, 2)
    steps = np.pad(cv2.absdiff(profiles[:, 1:], profiles[:, :-1]).mean(axis=0), (1, 0))
    filtered: np.ndarray = profiles
    for operation in (cv2.MORPH_OPEN, cv2.MORPH_CLOSE):  # removes icon strokes and vessel shadows
        filtered = cv2.morphologyEx(filtered, operation, np.ones((1, 2 * lag + 1)))
    change = np.pad(cv2.absdiff(filtered[:, lag:], filtered[:, :-lag]).mean(axis=0), (lag, 0))
    candidates = np.flatnonzero(change > max(4 * np.median(change), 8))
    runs = [
        run for run in np.split(candidates, np.flatnonzero(np.diff(candidates) > 1) + 1) if len(run)
    ]
    runs.sort(key=lambda run: -change[run].max())
    return [int(run[steps[run].argmax()]) for run in runs]


def _score_layering(profiles: np.ndarray) -> float:
    """The median prominence of a column's peak over a uniform background, in gray levels.

    A fundus image scores 0 or less, since its intensity is symmetric about the median.
    """
    image = (~profiles if _is_inverted(profiles) else profiles).astype(np.float32)
    low, middle = np.quantile(image, [0.1, 0.4], axis=0)
    # A peak has dark pixels above and below it, unlike a white margin.
    base = np.maximum(np.minimum.accumulate(image), np.minimum.accumulate(image[::-1])[::-1])
    peak = (image - np.maximum(base, middle)).max(axis=0)
    # A small fundus image on black gives a plateau, much taller than any bright layer.
    excess = np.where(image < 235, image - middle, 0)
    plateau = np.mean(excess > 0.55 * np.quantile(excess, 0.95, axis=0) + 10, axis=0) > 0.36
    return float(np.median(np.where(plateau, 0, peak) - 1.5 * (middle - low)))


def _is_inverted(image: np.ndarray) -> bool:
    """Whether the background is bright. White margins can dominate, so midtones must agree."""
    sample = image[:: max(image.shape[0] // 48, 1), :: max(image.shape[1] // 48, 1)]
    midtones = sample[(sample > 8) & (sample < 247)]
    return bool(np.mean(sample > 128) > 0.5 and (midtones.size == 0 or np.median(midtones) > 100))
