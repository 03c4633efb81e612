"""Conversion between display gray levels and linear intensity."""

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array
from octviewer.physics.intensity_model import DisplayTransform, IntensityModel
from octviewer.scans.volume import apply_heyex_transform, invert_heyex_transform


def to_linear(image: Float32Array, model: IntensityModel) -> Float32Array:
    match model.transform:
        case DisplayTransform.LOG:
            return np.exp((image - 1) * np.float32(model.range_db * np.log(10) / 10))
        case DisplayTransform.HEYEX:
            return invert_heyex_transform(image)
        case DisplayTransform.FOURTH_ROOT:
            return image**4
        case DisplayTransform.LINEAR:
            return image


def to_display(intensity: Float32Array, model: IntensityModel) -> Float32Array:
    """Invert `to_linear`, and clip to the range 0 to 1."""
    black = float(to_linear(np.zeros(1, np.float32), model)[0])
    clipped = np.clip(intensity, black, 1)
    match model.transform:
        case DisplayTransform.LOG:
            return np.log(clipped) * np.float32(10 / np.log(10) / model.range_db) + 1
        case DisplayTransform.HEYEX:
            return np.minimum(apply_heyex_transform(clipped), 1)
        case DisplayTransform.FOURTH_ROOT:
            return np.sqrt(np.sqrt(clipped, out=clipped), out=clipped)
        case DisplayTransform.LINEAR:
            return clipped


def estimate_noise_floor(intensity: Float32Array, valid: BoolArray) -> float:
    """Return the mean intensity outside tissue, as a low quantile of the local means."""
    local_means = cv2.blur(intensity, (45, 15))[::4, ::4][valid[::4, ::4]]
    if not local_means.size:
        return 0.0
    return float(np.quantile(local_means, 0.15))
