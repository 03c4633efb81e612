"""Depth-resolved apparent attenuation."""

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array

_DEPTH_WINDOW_PX = 61


def estimate_attenuation_per_pixel(
    intensity: Float32Array, floor: float = 0, required: BoolArray | None = None
) -> Float32Array:
    """µ[i] = ln(1 + I[i] / Σ_{j>i} I[j]) / 2. Vermeer et al., Biomed Opt Express 5:322 (2014).

    `intensity` should be smoothed, since the logarithm of speckle is biased.
    NaN where the remaining signal cannot be distinguished from the noise `floor`, except in
    the mask `required`, where the result is then a lower bound.
    """
    signal = intensity - np.float32(floor)
    remaining = _sum_below(signal) + _extrapolate_tail(signal)
    remaining_rows = np.arange(len(signal), 0, -1, dtype=np.float32)[:, None]
    # An error in `floor` accumulates over all the rows below.
    limit = np.maximum(floor * (0.5 * remaining_rows + 20), 1e-12)
    # The lateral mean sets the depth, so that only a dense shadow cuts a notch in the map.
    lateral_mean = cv2.blur(remaining, (_DEPTH_WINDOW_PX, 1))
    measurable = (lateral_mean > limit) & (remaining > limit / 4)
    measurable = np.logical_and.accumulate(measurable, axis=0)  # for all deeper rows too
    fallback = (
        np.nan if required is None else np.where(required, np.maximum(remaining, limit), np.nan)
    )
    ratio = np.maximum(signal, 0) / np.where(measurable, remaining, fallback)
    return np.asarray(np.log1p(ratio) / 2, np.float32)


def to_per_mm(mu_per_pixel: Float32Array, axial_um: float) -> Float32Array:
    return mu_per_pixel * np.float32(1000 / axial_um)


def _sum_below(signal: np.ndarray) -> Float32Array:
    """Return Σ_{j>i}. Summing the transpose's rows is several times faster than summing columns."""
    sums = np.zeros(signal.shape[::-1], np.float32)
    np.cumsum(cv2.transpose(signal)[:, :0:-1], axis=1, out=sums[:, -2::-1])
    return np.asarray(cv2.transpose(sums))


def _extrapolate_tail(signal: np.ndarray) -> np.ndarray:
    """Estimate the signal below the last row from the decay between the last two blocks of rows.

    Without it the attenuation estimate diverges towards the bottom of the image.
    """
    block_rows = max(len(signal) // 16, 1)
    sums = np.stack(
        [signal[-2 * block_rows : -block_rows].sum(axis=0), signal[-block_rows:].sum(axis=0)]
    )
    upper, lower = np.maximum(cv2.blur(sums, (31, 1)), 1e-30)
    decay = np.minimum(lower / upper, 0.9)
    return np.asarray(lower * decay / (1 - decay))
