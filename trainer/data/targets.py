"""Training targets that are computed from the image: quality, and a weak fluid mask."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from octviewer.core.arrays import Float32Array, UInt8Array
from trainer.data.filters import blur_images, compute_quantiles


def compute_quality_targets(images: Tensor) -> Tensor:
    """The geometric mean of an SNR score and a sharpness score, from 0 to 1 for each image.

    Blur removes noise and noise looks sharp, so the two ranges are set for the product to fall
    under both, on training B-scans from three scanners. A typical clinical B-scan scores about
    0.8. `images` are laid out as in `filters`.
    """
    smoothed = blur_images(images, sigma=2)
    levels = compute_quantiles(smoothed, [0.4, 0.85, 0.98], step=4)
    background, tissue, peak = levels[:, :, None, None, None].unbind(1)
    is_background = smoothed <= background
    noise = _sum_pixels((images - smoothed) ** 2, is_background) / is_background.sum((1, 2, 3))
    snr_db = 20 * torch.log10(((peak - background).flatten() + 1e-3) / (noise.sqrt() + 1))
    # Layers are horizontal, so a horizontal mean removes noise and keeps their edges.
    layers = functional.avg_pool2d(images, (1, 7), 1, (0, 3), count_include_pad=False)
    is_tissue = smoothed[:, :, 2:-2] >= tissue
    fine_gradient = _sum_pixels((layers[:, :, 3:-1] - layers[:, :, 2:-2]).abs(), is_tissue)
    coarse_gradient = _sum_pixels((layers[:, :, 4:] - layers[:, :, :-4]).abs(), is_tissue)
    snr_score = ((snr_db - 12) / 24).clamp(0, 1)
    sharpness = ((fine_gradient / (coarse_gradient + 1e-3) - 0.25) / 0.14).clamp(0, 1)
    return (snr_score * sharpness / 0.6).sqrt().clamp(max=1)


def estimate_fluid_mask(image: UInt8Array) -> Float32Array:
    """Score dark regions above the RPE with brighter tissue on all four sides, from 0 to 1.

    `image` is flattened. A dark layer is open at its sides, the foveal pit at its top, and a
    shadow at its bottom, so none of those scores.
    """
    height, width = image.shape
    smoothed = cv2.GaussianBlur(image, (0, 0), 1).astype(np.float32)
    closed = np.minimum(
        _close_gaps(smoothed, 1, width // 7 | 1), _close_gaps(smoothed, height // 2 | 1, 1)
    )
    darkness = np.clip((1 - smoothed / np.maximum(closed, 70) - 0.25) / 0.2, 0, 1) * (closed > 60)
    # The RPE is the brightest row, with a prior that favors deeper rows.
    rpe_score = cv2.blur(smoothed, (width // 4 | 1, 5)) * np.linspace(0.4, 1, height)[:, None]
    is_above_rpe = np.arange(height)[:, None] < rpe_score.argmax(0) - 3
    mask = np.asarray(darkness * is_above_rpe, np.float32)
    return np.asarray(cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((3, 3))), np.float32)


def _sum_pixels(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum((1, 2, 3))


def _close_gaps(image: Float32Array, height: int, width: int) -> Float32Array:
    """Morphological closing, zero-padded so that the image border encloses nothing."""
    padded = np.pad(image, ((height, height), (width, width)))
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((height, width)))
    return np.asarray(closed[height:-height, width:-width], np.float32)
