"""Intensity normalization, the retina's region of interest (ROI), and flattening."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.polynomial import polynomial

from octviewer.core.arrays import UInt8Array
from octviewer.preprocessing.masking import find_white_margins

WORKING_SIZE = (384, 256)
"""Every B-scan is first resampled to this width and height, to equalize noise and resolution."""
BACKGROUND_LEVEL = 20
"""The gray level of the normalized vitreous. It is above 0, so that the noise is not clipped."""
_PEAK_LEVEL = 235
_COARSE_SIZE = (96, 128)


@dataclass(frozen=True)
class RetinaRoi:
    """A strip of constant height that follows the retina, in fractions of the B-scan.

    Its top edge at `x`, which runs from 0 to 1 across the B-scan, is `Σ top[k]·(x - ½)^k`.
    """

    top: tuple[float, float, float] = (0.0, 0.0, 0.0)
    height: float = 1.0

    def get_top(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(polynomial.polyval(x - 0.5, self.top))


def resample(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (width, height) without aliasing. OpenCV averages only if neither side grows."""
    reduced_size = min(size[0], image.shape[1]), min(size[1], image.shape[0])
    return cv2.resize(cv2.resize(image, reduced_size, interpolation=cv2.INTER_AREA), size)


def normalize_intensity(image: UInt8Array) -> UInt8Array:
    """Map the background and the brightest layer to fixed levels, and fill the white margins."""
    margins = find_white_margins(image)
    inside = np.asarray(cv2.blur(image, (3, 3)), np.uint8)[~margins]
    cdf = np.cumsum(np.bincount(inside, minlength=256)) / max(inside.size, 1)
    background, peak = np.interp([0.15, 0.997], cdf, np.arange(256))
    gain = (_PEAK_LEVEL - BACKGROUND_LEVEL) / max(peak - background, 8)
    lut = np.clip((np.arange(256) - background) * gain + BACKGROUND_LEVEL, 0, 255)
    normalized = np.asarray(cv2.LUT(image, np.rint(lut).astype(np.uint8)), np.uint8)
    normalized[margins] = BACKGROUND_LEVEL
    return normalized


def find_retina_roi(normalized: UInt8Array) -> RetinaRoi:
    """Fit a parabola to the bright tissue, and span nearly all tissue above and below it.

    A parabola removes tilt and the eye's curvature but cannot flatten a lesion. Every step is
    continuous in the pixels, so a re-encoded copy gets nearly the same ROI.
    """
    coarse = cv2.resize(normalized, _COARSE_SIZE, interpolation=cv2.INTER_AREA)
    smoothed = cv2.medianBlur(coarse, 5).astype(np.float32)
    signal = (smoothed - BACKGROUND_LEVEL) / (_PEAK_LEVEL - BACKGROUND_LEVEL)
    x, y = ((np.arange(count) + 0.5) / count for count in _COARSE_SIZE)
    bright = np.clip(signal - 0.2, 0, None) ** 2
    mass = bright.sum(axis=0)
    if np.count_nonzero(mass) < len(x) // 8:
        return RetinaRoi()
    centroids = y @ bright / np.maximum(mass, 1e-9)
    base_weights = np.sqrt(np.minimum(mass / np.quantile(mass[mass > 0], 0.5), 1)) + 1e-3
    weights = base_weights
    for _ in range(3):  # iterative reweighting treats the optic disc and elevations as outliers
        fit = polynomial.polyfit(x - 0.5, centroids, 2, w=weights)
        centerline = polynomial.polyval(x - 0.5, fit)
        weights = base_weights / np.hypot(1, (centroids - centerline) / 0.02)

    tissue = np.clip(signal - 0.17, 0, 0.25)
    _, components = cv2.connectedComponents((tissue > 0).view(np.uint8))
    mass_fractions = np.bincount(components.ravel(), tissue.ravel()) / tissue.sum()
    tissue *= (
        np.clip(mass_fractions / 0.04 - 0.5, 0, 1)[components] + 1e-6
    )  # drops small components
    depth_bins = np.clip(np.rint((y[:, None] - centerline + 1) * len(y)), 0, 2 * len(y)).astype(int)
    cdf = np.cumsum(np.bincount(depth_bins.ravel(), tissue.ravel())) / tissue.sum()
    above, below = np.interp([0.004, 0.95], cdf, np.arange(len(cdf)) / len(y) - 1)
    extent = max(below - above, 0.08)
    top = fit[0] + above - 0.22 * extent
    return RetinaRoi((float(top), float(fit[1]), float(fit[2])), float(1.38 * extent))


def flatten_retina(
    image: np.ndarray, roi: RetinaRoi, columns: np.ndarray, row_count: int
) -> np.ndarray:
    """Sample `roi` at `columns` (fractions of the width) into a rectangle of `row_count` rows."""
    height, width = image.shape
    y = roi.get_top(columns) + ((np.arange(row_count) + 0.5) / row_count * roi.height)[:, None]
    x = np.broadcast_to(columns, y.shape)
    return cv2.remap(
        image,
        (x * width - 0.5).astype(np.float32),
        (y * height - 0.5).astype(np.float32),
        cv2.INTER_LINEAR,
        borderValue=BACKGROUND_LEVEL,
    )
