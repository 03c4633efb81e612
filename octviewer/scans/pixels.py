"""Size limits, and conversion of decoded samples of any depth and color to a BScan."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from octviewer.scans.errors import ScanError
from octviewer.scans.false_color import invert_false_color
from octviewer.scans.volume import BScan

MAX_PIXELS = 40_000_000
MIN_SIDE = 64
MAX_FRAMES = 10_000
_STANDARD_WHITE_LEVELS = (1, *(2**bit_depth - 1 for bit_depth in range(8, 17)))
_MIN_COLOR_DIFFERENCE = 0.12

# TIFF 6.0 tag 274, which EXIF shares.
_ORIENTATIONS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    2: np.fliplr,
    3: lambda samples: np.rot90(samples, 2),
    4: np.flipud,
    5: lambda samples: samples.swapaxes(0, 1),
    6: lambda samples: np.rot90(samples, -1),
    7: lambda samples: np.rot90(samples, 2).swapaxes(0, 1),
    8: np.rot90,
}


def check_image_size(width: int, height: int) -> None:
    """Validate the dimensions in a header, before memory is allocated for the image."""
    if width * height > MAX_PIXELS:
        raise ScanError(
            f"too large: {width}×{height} pixels, and the limit is {MAX_PIXELS // 10**6} million"
        )
    if min(width, height) < MIN_SIDE:
        raise ScanError(f"too small: {width}×{height} pixels, and each side needs {MIN_SIDE}")


def check_frame_count(count: int) -> None:
    if count > MAX_FRAMES:
        raise ScanError(f"too many B-scans: {count}, and the limit is {MAX_FRAMES}")


def apply_orientation(samples: np.ndarray, orientation: int) -> np.ndarray:
    return _ORIENTATIONS.get(orientation, np.asarray)(samples)


def build_bscan(samples: np.ndarray, bit_depth: int = 0) -> BScan:
    """`samples` is rows × columns, with an optional last axis of gray or RGB, then alpha.

    `bit_depth` is the number of significant bits, if the file specifies it.
    """
    samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    if samples.dtype.kind == "f":
        # Scanners mark invalid pixels with NaN or the largest float.
        samples = np.where(np.abs(samples.astype(np.float64)) < 1e30, samples, 0)
    if samples.dtype not in (np.uint8, np.uint16):
        samples = samples.astype(np.float32)
    if samples.ndim == 3:
        samples = samples[..., :3] if samples.shape[2] >= 3 else samples[..., 0]
    samples = np.ascontiguousarray(samples)
    black_level, white_level = _estimate_levels(samples, bit_depth)
    if samples.ndim == 2:
        return BScan(samples, black_level, white_level)
    red, green, blue = cv2.split(samples)
    difference = cv2.max(cv2.absdiff(red, green), cv2.absdiff(green, blue))
    color_mask = difference > _MIN_COLOR_DIFFERENCE * (white_level - black_level)
    bscan = BScan(cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY), black_level, white_level, color_mask)
    return invert_false_color(samples, bscan) or bscan


def build_linear_bscan(intensity: np.ndarray) -> BScan:
    """Heidelberg's `intensity` ranges from 0 to 1. Much larger values mark invalid pixels."""
    is_valid = (intensity >= 0) & (intensity < 1.99)
    values = np.where(is_valid, intensity, 0).astype(np.float32)
    return BScan(values, 0, 1, intensity_scale="linear")


def _estimate_levels(samples: np.ndarray, bit_depth: int) -> tuple[float, float]:
    """Return the black and white levels of the smallest standard range that fits `samples`.

    Outliers and resampling overshoot do not affect the range.
    """
    if samples.dtype == np.uint8:
        return 0, 255
    low, high = np.quantile(samples[::3, ::3], [0.001, 0.999]).tolist()
    if low < -0.1 * high:
        return low, max(high, low + 1e-6, math.nextafter(low, 0))
    candidates = (2**bit_depth - 1, *_STANDARD_WHITE_LEVELS)
    fitting = (level for level in candidates if 0.25 * level < high <= 1.1 * level)
    return 0, next(fitting, high or 1)
