"""The segmentation network's input: the flattened retina, sampled finer than the classifier's."""

import cv2
import numpy as np

from octviewer.core.arrays import UInt8Array
from octviewer.preprocessing.retina import (
    RetinaRoi,
    find_retina_roi,
    flatten_retina,
    normalize_intensity,
    resample,
)

INPUT_SHAPE = (224, 384)
_WORKING_SIZE = (INPUT_SHAPE[1], 512)
_MARGIN_ABOVE, _MARGIN_BELOW = 0.08, 0.2
"""Fractions of the ROI height. Bruch's membrane lies outside the ROI under a large PED."""


def flatten_bscan(image: UInt8Array) -> tuple[UInt8Array, RetinaRoi]:
    """Return the network input for a cropped B-scan, and the region that it covers."""
    normalized = normalize_intensity(resample(image, _WORKING_SIZE))
    roi = find_retina_roi(normalized)
    top = (roi.top[0] - _MARGIN_ABOVE * roi.height, roi.top[1], roi.top[2])
    roi = RetinaRoi(top, roi.height * (1 + _MARGIN_ABOVE + _MARGIN_BELOW))
    rows, columns = INPUT_SHAPE
    # Sampling at twice the row count, then averaging, avoids aliasing in a tall ROI.
    oversampled = flatten_retina(normalized, roi, (np.arange(columns) + 0.5) / columns, 2 * rows)
    flattened = cv2.resize(oversampled, (columns, rows), interpolation=cv2.INTER_AREA)
    return np.asarray(flattened, np.uint8), roi
