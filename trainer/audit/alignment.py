"""Registration of two working images, and the test of whether they are one B-scan.

A warp is the affine matrix that maps (x, y, 1) in the first image to (x, y) in the second.
"""

from typing import NamedTuple

import cv2
import numpy as np
from skimage.metrics import structural_similarity

from octviewer.core.arrays import BoolArray, Float32Array, UInt8Array
from trainer.audit.fingerprints import Fingerprint
from trainer.audit.keypoints import (
    FLIPS,
    IMAGE_SIZE,
    KEYPOINT_COUNT,
    gaussian_blur,
    to_unit_vectors,
)

IDENTITY_WARP = np.eye(2, 3, dtype=np.float32)
_CENTER = (IMAGE_SIZE - 1) / 2
_MIN_SSIM = 0.7
_MIN_SPECKLE_CORRELATION = 0.6
_MIN_DESCRIPTOR_CORRELATION = 0.55
_MIN_INLIERS = 8
_MIN_TISSUE_PIXELS = 1500


class Similarity(NamedTuple):
    ssim: float
    speckle_correlation: float
    """Within the tissue. Separate acquisitions have uncorrelated speckle."""
    warp: Float32Array

    @property
    def is_duplicate(self) -> bool:
        return self.ssim >= _MIN_SSIM and self.speckle_correlation >= _MIN_SPECKLE_CORRELATION


def estimate_warp(a: Fingerprint, b: Fingerprint, flip_index: int) -> Float32Array | None:
    """Fit a near-identity warp to the mutually nearest descriptors. None with too few inliers."""
    correlations = to_unit_vectors(a.descriptors) @ to_unit_vectors(b.descriptors, flip_index).T
    nearest = correlations.argmax(1)
    is_matched = correlations[np.arange(KEYPOINT_COUNT), nearest] > _MIN_DESCRIPTOR_CORRELATION
    is_matched &= correlations.argmax(0)[nearest] == np.arange(KEYPOINT_COUNT)
    if is_matched.sum() < _MIN_INLIERS:
        return None
    signs = np.array(FLIPS[flip_index])
    points = a.keypoints[is_matched] - _CENTER
    displacements = (b.keypoints[nearest[is_matched]] - _CENTER) * signs - points
    # Nearby inliers have similar displacements: start from the largest consistent set.
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    deviations = np.linalg.norm(displacements[:, None] - displacements, axis=2)
    is_consistent = deviations <= 2 + 0.45 * distances
    inliers = is_consistent[is_consistent.sum(1).argmax()]
    design = np.column_stack([points, np.ones(len(points))])
    for tolerance_px in (6, 3, 1.5):
        if inliers.sum() < _MIN_INLIERS:
            return None
        # The points are nearly collinear along the retina, so the fit needs a ridge penalty.
        normal_matrix = design[inliers].T @ design[inliers] + np.diag([30, 30, 0])
        coefficients = np.linalg.solve(normal_matrix, design[inliers].T @ displacements[inliers])
        inliers = np.linalg.norm(design @ coefficients - displacements, axis=1) < tolerance_px
    if inliers.sum() < _MIN_INLIERS:
        return None
    warp = (IDENTITY_WARP + coefficients.T) * signs[:, None]
    warp[:, 2] += _CENTER - warp[:, :2] @ (_CENTER, _CENTER)
    return warp.astype(np.float32)


def measure_similarity(a: UInt8Array, b: UInt8Array, warp: Float32Array) -> Similarity | None:
    """Refine `warp` and compare the aligned tissue. None if the registration fails."""
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 2e-3)
    speckle_a = _extract_speckle(a)
    speckle_b = _extract_speckle(b) * np.sign(warp[0, 0])  # mirroring negates the x gradient
    try:
        _, refined_warp = cv2.findTransformECC(  # type: ignore[call-overload]
            speckle_a, speckle_b, warp.copy(), cv2.MOTION_AFFINE, criteria, None, 3
        )
    except cv2.error:  # ECC does not converge on unrelated images
        return None
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    aligned = np.asarray(cv2.warpAffine(b, refined_warp, a.shape, flags=flags), np.uint8)
    tissue = _find_tissue(a) & _find_tissue(aligned)
    if tissue.sum() < _MIN_TISSUE_PIXELS:
        return None
    first, second = speckle_a[tissue], _extract_speckle(aligned)[tissue]
    correlation = first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6)
    # SSIM penalizes brightness and contrast, which may differ in a duplicate, so match them first.
    gain = a[tissue].std() / max(aligned[tissue].std(), 1)
    normalized = ((aligned - aligned[tissue].mean()) * gain + a[tissue].mean()).astype(np.float32)
    _, ssim = structural_similarity(a.astype(np.float32), normalized, data_range=255, full=True)
    warp = np.asarray(refined_warp, np.float32)
    return Similarity(float(ssim[tissue].mean()), float(correlation), warp)


def describe_transform(warp: Float32Array, *, is_resized: bool) -> str:
    """The `kind` column of duplicates.csv: the detected transforms, joined by `+`."""
    (xx, xy, _), (yx, yy, _) = warp.tolist()
    sine_squared = abs(xy * yx)  # independent of the aspect ratio at the time of rotation
    cosine = max(1 - sine_squared, 0) ** 0.5
    transforms = {
        "mirrored": xx < 0,
        "upside-down": yy < 0,
        "rotated": sine_squared > 0.008**2,
        "shifted": np.abs(warp @ (_CENTER, _CENTER, 1) - _CENTER).max() > 1,
        "zoomed": max(abs(abs(xx) - cosine), abs(abs(yy) - cosine)) > 0.02,
        "resized": is_resized,
    }
    return "+".join(name for name, detected in transforms.items() if detected) or "recompressed"


def _extract_speckle(image: UInt8Array) -> Float32Array:
    """High-pass filter along x, with local contrast normalization so that no edge dominates."""
    smoothed = gaussian_blur(image.astype(np.float32), 0.7)
    detail = cv2.Laplacian(cv2.Sobel(smoothed, -1, 1, 0, ksize=1), -1) / 2
    return np.asarray(detail / np.sqrt(cv2.blur(detail * detail, (7, 7)) + 1), np.float32)


def _find_tissue(image: UInt8Array) -> BoolArray:
    """The bright region. Lossy compression replaces the faint noise of the background."""
    smoothed = cv2.medianBlur(image, 5)
    background, peak = np.quantile(smoothed[::3, ::3], [0.4, 0.99])
    bright = (smoothed > background + 0.15 * (peak - background)).view(np.uint8)
    return cv2.erode(bright, np.ones((3, 5), np.uint8), borderValue=0).view(bool)
