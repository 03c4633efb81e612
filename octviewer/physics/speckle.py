"""Local speckle contrast within one layer, which has been flattened to run horizontally."""

from itertools import pairwise

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array

_LAGS = (3, 4, 6, 9, 13, 18)
_MIN_WINDOW_WIDTH = 21
_WINDOW_SPECKLES = 5
"""The window grows with the speckle size, since too few speckles bias the contrast low."""
_WINDOW_HEIGHT = 7
_EDGE_GRADIENT = 0.2
"""The gradient of log intensity, per row, that marks structure instead of speckle."""
_OUTLIER_STEP = 6
"""A lateral step of this many times the layer's median is structure too."""
_MIN_INTENSITY = np.float32(1e-12)
_PLATEAU_RATIO = 1.05


def compute_speckle_contrast(intensity: Float32Array, mask: BoolArray, lag: int) -> Float32Array:
    """Return SD / mean: 1 for fully developed speckle, and 1/√N after averaging N frames.

    C² = ⟨(a − b)²⟩ / 2⟨ab⟩ for independent samples a and b with the same mean. They lie `lag`
    columns apart, and both in `mask`. NaN where the window contains no such pair.
    """
    intensity = np.maximum(intensity, _MIN_INTENSITY)
    is_pair = mask & np.roll(mask, -lag, axis=1)
    is_pair[:, -lag:] = False
    if not is_pair.any():
        return np.full_like(intensity, np.nan)
    # Weight all rows equally whatever their brightness.
    local_mean = smooth_within_mask(intensity, mask, (8 * lag + 1, 3))
    scale = np.where(is_pair, _compute_pair_weights(intensity, is_pair, lag) / local_mean, 0)
    first = intensity * scale
    second = np.roll(intensity, -lag, axis=1) * scale
    window = max(_MIN_WINDOW_WIDTH, _WINDOW_SPECKLES * lag | 1), _WINDOW_HEIGHT
    differences, products = (
        _apply_window(np.roll(term, lag // 2, axis=1), window)
        for term in (np.square(first - second), first * second)
    )
    return np.sqrt(np.maximum(differences, 0) / np.where(products > 1e-12, 2 * products, np.nan))


def smooth_within_mask(
    values: Float32Array, mask: BoolArray, window: tuple[int, int]
) -> Float32Array:
    """Return the local mean of the `values` in `mask`, or NaN if there are none."""
    counts = _apply_window(mask.astype(np.float32), window)
    return _apply_window(values * mask, window) / np.where(counts > 1e-6, counts, np.nan)


def estimate_speckle_size(intensity: Float32Array, mask: BoolArray) -> int:
    """Return the first horizontal lag at which the difference between pixels in `mask` plateaus."""
    lags = [lag for lag in _LAGS if lag < intensity.shape[1] // 2] or [1]
    log_intensity = np.log(np.maximum(intensity[::2], _MIN_INTENSITY))
    width = intensity.shape[1] - lags[-1]
    is_sample = mask[::2, :width] & mask[::2, lags[-1] :]
    if not is_sample.any():
        return lags[0]
    reference = log_intensity[:, :width][is_sample]
    differences = (
        np.abs(log_intensity[:, lag : lag + width][is_sample] - reference).mean() for lag in lags
    )
    pairs = zip(lags, pairwise(differences), strict=False)
    plateau_lags = (lag for lag, (near, far) in pairs if far <= _PLATEAU_RATIO * near)
    return next(plateau_lags, lags[-1])


def _compute_pair_weights(intensity: Float32Array, is_pair: BoolArray, lag: int) -> Float32Array:
    """Near 1 in homogeneous tissue, and near 0 at a layer's edge, a vessel or an exudate."""
    log_intensity = np.log(intensity)
    along_layer = cv2.blur(log_intensity, (6 * lag + 1, 3))
    vertical = np.gradient(along_layer, axis=0) / _EDGE_GRADIENT
    # Speckle averages out over several rows, but the step at a structure does not.
    smoothed = cv2.blur(log_intensity, (lag | 1, 7))
    steps = np.abs(np.roll(smoothed, -lag, axis=1) - smoothed)
    lateral = np.square(steps / (_OUTLIER_STEP * np.median(steps[is_pair]) + 1e-3))
    return np.asarray(1 / (1 + np.square(vertical) + np.square(lateral)), np.float32)


def _apply_window(values: np.ndarray, size: tuple[int, int]) -> Float32Array:
    """A triangular window, which leaves no rectangular artifacts. `size` is its FWHM as (x, y)."""
    for _ in range(2):
        values = cv2.blur(values, size, borderType=cv2.BORDER_CONSTANT)
    return values
