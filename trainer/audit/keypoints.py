"""Keypoints of a B-scan, with descriptors that tolerate shifts, rotation and scaling."""

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array, UInt8Array
from octviewer.preprocessing.masking import find_white_margins
from octviewer.preprocessing.retina import resample

IMAGE_SIZE = 192
"""Width and height of the working image. Resampling to it cancels any resizing."""
KEYPOINT_COUNT = 32
FLIPS = ((1, 1), (-1, 1), (1, -1), (-1, -1))
"""The signs of the x and y axes in a duplicate."""
_DESCRIPTOR_NORM = 127
_X_OFFSETS = np.linspace(-11, 11, 10, dtype=np.float32)
_Y_OFFSETS = np.linspace(-7, 7, 8, dtype=np.float32)[:, None]
_BORDER_PX = 6


def make_working_image(image: UInt8Array) -> UInt8Array:
    """Resample, and turn white padding black so that its edge attracts no keypoints."""
    working_image = resample(image, (IMAGE_SIZE, IMAGE_SIZE))
    working_image[find_white_margins(working_image)] = 0
    return working_image


def gaussian_blur(image: np.ndarray, sigma: float) -> Float32Array:
    kernel_size = 2 * round(2.5 * sigma) + 1
    return np.asarray(cv2.GaussianBlur(image, (kernel_size, kernel_size), sigma), np.float32)


def find_keypoints(working_image: UInt8Array) -> tuple[Float32Array, np.ndarray]:
    """KEYPOINT_COUNT (x, y) points and their descriptor patches. Unused entries are zero."""
    image = working_image.astype(np.float32)
    smoothed = gaussian_blur(image, 1.5)
    points, is_valid = _detect_blobs(smoothed)
    x, y = points.T[:, :, None, None]
    # Rotating a B-scan shears its working image, so each patch follows the slope of the layers.
    columns = np.broadcast_to(x + _X_OFFSETS, (KEYPOINT_COUNT, len(_Y_OFFSETS), len(_X_OFFSETS)))
    rows = y + _Y_OFFSETS + _estimate_layer_slopes(smoothed, points)[:, None, None] * _X_OFFSETS
    patches = cv2.remap(
        gaussian_blur(image, 1) - gaussian_blur(smoothed, 2),
        columns.reshape(KEYPOINT_COUNT, -1),
        rows.reshape(KEYPOINT_COUNT, -1),
        cv2.INTER_LINEAR,
    ).reshape(rows.shape)
    patches -= patches.mean(2, keepdims=True)  # removes the layers, which all retinas share
    patches = np.sign(patches) * np.sqrt(np.abs(patches))
    norms = np.linalg.norm(patches, axis=(1, 2))
    patches *= (is_valid * _DESCRIPTOR_NORM / np.maximum(norms, 1e-3))[:, None, None]
    return points, np.rint(patches).astype(np.int8)


def to_unit_vectors(descriptors: np.ndarray, flip_index: int = 0) -> Float32Array:
    """Flip by FLIPS[flip_index] and flatten. Dot products of the vectors are correlations."""
    x_sign, y_sign = FLIPS[flip_index]
    flipped = descriptors[..., ::y_sign, ::x_sign].reshape(-1, _Y_OFFSETS.size * _X_OFFSETS.size)
    return np.multiply(flipped, 1 / _DESCRIPTOR_NORM, dtype=np.float32)


def _detect_blobs(image: Float32Array) -> tuple[Float32Array, BoolArray]:
    """Maxima of the Hessian determinant, which is 0 along a layer and invariant to shear."""
    xx, yy, xy = (cv2.Sobel(image, -1, *order) for order in ((2, 0), (0, 2), (1, 1)))
    response = xx * yy - xy * xy
    peaks = (response == cv2.dilate(response, np.ones((7, 7), np.uint8))) & (response > 1)
    y, x = np.add(np.nonzero(peaks[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]), _BORDER_PX)
    strongest = np.argsort(-response[y, x])[:KEYPOINT_COUNT]
    y, x = y[strongest], x[strongest]
    points = np.zeros((KEYPOINT_COUNT, 2), np.float32)
    for axis, (dx, dy) in enumerate(((1, 0), (0, 1))):  # parabolic subpixel refinement
        before, after = response[y - dy, x - dx], response[y + dy, x + dx]
        curvature = np.maximum(2 * response[y, x] - before - after, 1e-6)
        points[: len(strongest), axis] = (x, y)[axis] + (after - before) / (2 * curvature)
    return points, np.arange(KEYPOINT_COUNT) < len(strongest)


def _estimate_layer_slopes(image: Float32Array, points: Float32Array) -> Float32Array:
    """dy/dx at each point, from the structure tensor."""
    dx, dy = cv2.Sobel(image, -1, 1, 0), cv2.Sobel(image, -1, 0, 1)
    x, y = np.rint(points).astype(int).T
    xy, yy = (cv2.blur(product, (25, 25))[y, x] for product in (dx * dy, dy * dy))
    return np.asarray(-xy / (yy + 1e-3), np.float32)
