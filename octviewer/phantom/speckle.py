"""Speckle and detector noise: random intensities of mean 1."""

from functools import lru_cache

import cv2
import numpy as np
from scipy.special import gammainc, gammainccinv

from octviewer.core.arrays import Float32Array
from octviewer.phantom.optics import create_gaussian_kernel
from octviewer.phantom.parameters import NoiseParameters
from octviewer.phantom.random_fields import create_rng

_QUANTILE_COUNT = 1024


def sample_complex_field(seed: int, name: str, rows: int, columns: int) -> Float32Array:
    """Sample the real and imaginary parts of a circular complex Gaussian field."""
    return create_rng(seed, name).standard_normal((2, rows, columns), np.float32)


def compute_frame_intensity(
    field: Float32Array, axial_fwhm_px: float, lateral_fwhm_px: float
) -> Float32Array:
    """|field ∗ √PSF|²: exponential intensity and Rayleigh amplitude, as in equation 4."""
    x_kernel = _create_amplitude_kernel(lateral_fwhm_px)
    y_kernel = _create_amplitude_kernel(axial_fwhm_px)
    dx = len(x_kernel) // 2
    dy = len(y_kernel) // 2
    # A mirrored border would double the variance along the edges.
    padded = (cv2.copyMakeBorder(part, dy, dy, dx, dx, cv2.BORDER_WRAP) for part in field)
    filtered = (cv2.sepFilter2D(part, -1, x_kernel, y_kernel) for part in padded)
    real, imaginary = (part[dy:-dy, dx:-dx] for part in filtered)
    return np.asarray(cv2.accumulateSquare(imaginary, real * real))


def average_frames(frame: Float32Array, frame_count: float) -> Float32Array:
    """Simulate the mean of N independent frames: Gamma(N, 1/N), with a contrast of 1/√N.

    Each pixel is mapped to the same quantile of that distribution. The cost is independent of N,
    and the speckle pattern stays fixed as N changes.
    """
    if frame_count == 1:
        return frame
    survival = np.exp(np.float32(np.log(_QUANTILE_COUNT - 1e-3)) - frame)
    return _compute_gamma_quantiles(frame_count).take(survival.astype(np.int32), mode="clip")


def compute_speckle_contrast(noise: NoiseParameters) -> float:
    """Return the theoretical SD / mean of `Renderer.render_speckle`: m/√N."""
    return float(noise.speckle / np.sqrt(noise.frames))


def compute_speckle_histogram(edges: np.ndarray, noise: NoiseParameters) -> np.ndarray:
    """Return the theoretical fraction of `Renderer.render_speckle` in each bin of `edges`."""
    developed = (edges - 1) / max(noise.speckle, 1e-9) + 1
    return np.diff(gammainc(noise.frames, noise.frames * np.maximum(developed, 0)))


def _create_amplitude_kernel(fwhm_px: float) -> Float32Array:
    kernel = create_gaussian_kernel(np.sqrt(2) * fwhm_px)
    return np.asarray(kernel / np.linalg.norm(kernel) / np.float32(2**0.25))


@lru_cache(2)
def _compute_gamma_quantiles(frame_count: float) -> Float32Array:
    levels = gammainccinv(frame_count, (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT)
    return (levels / levels.mean()).astype(np.float32)
