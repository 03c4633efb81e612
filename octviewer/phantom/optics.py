"""Attenuation, the point spread function, and the sensitivity of the scanner.

Equation numbers refer to the PhysioSpeck-Net paper.
"""

import cv2
import numpy as np

from octviewer.core.arrays import Float32Array
from octviewer.phantom.parameters import ScanParameters
from octviewer.phantom.tissue import TissueMaps, cumsum_in_place

UNIT_BACKSCATTER_PER_MM = 0.03
"""The backscatter whose unattenuated intensity is 1 (0 dB), close to the paper's RNFL."""
FWHM_IN_SIGMAS = 2 * np.sqrt(2 * np.log(2))


def db_to_linear(level_db: np.ndarray | float) -> Float32Array:
    return np.asarray(10 ** (np.asarray(level_db) / 10), np.float32)


def get_row_depths_mm(scan: ScanParameters) -> np.ndarray:
    return np.arange(scan.rows)[:, None] * scan.axial_um / 1000


def apply_attenuation(tissue: TissueMaps, axial_um: float, passes: int) -> Float32Array:
    """I(z) = β(z)·exp(−passes·∫µ dz) at each pixel's center: Beer–Lambert, equation 1."""
    half_step = tissue.mu_per_mm * np.float32(-passes * axial_um / 2000)
    exponent = half_step + half_step
    exponent[0] -= np.log(UNIT_BACKSCATTER_PER_MM)
    cumsum_in_place(exponent)
    exponent -= half_step
    np.maximum(exponent, -50, out=exponent)  # denormal floats are slow
    return np.multiply(np.exp(exponent, out=exponent), tissue.backscatter_per_mm, out=exponent)


def create_gaussian_kernel(fwhm_px: float) -> Float32Array:
    sigma = fwhm_px / FWHM_IN_SIGMAS
    return np.asarray(cv2.getGaussianKernel(2 * int(3 * sigma + 1) + 1, sigma), np.float32)


def apply_psf(
    intensity: Float32Array, axial_fwhm_px: float, lateral_fwhm_px: float
) -> Float32Array:
    """Convolve with the separable Gaussian point spread function of equation 3."""
    kernels = create_gaussian_kernel(lateral_fwhm_px), create_gaussian_kernel(axial_fwhm_px)
    return np.asarray(cv2.sepFilter2D(intensity, -1, *kernels))


def compute_depth_sensitivity(
    scan: ScanParameters, roll_off_db_per_mm: float, snr_db: float, decay_per_row: float
) -> Float32Array:
    """Return each row's gain: roll-off, and equation 2's SNR(r) = SNR·exp(−λr) in dB."""
    decay_db = snr_db * np.expm1(-decay_per_row * np.arange(scan.rows)[:, None])
    return db_to_linear(decay_db - roll_off_db_per_mm * get_row_depths_mm(scan))


def compute_vignetting(columns: int, loss_db: float) -> Float32Array:
    return db_to_linear(-loss_db * np.linspace(-1, 1, columns) ** 2)
