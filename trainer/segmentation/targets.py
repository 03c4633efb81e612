"""Partial labels: each pixel holds a bit for every class that it may belong to.

Bits 0 to 11 are the depth classes. The IRF bit allows fluid in the pixel, and `NOT_IRF` allows its
absence, so a pixel with both says nothing about intraretinal fluid.
"""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from octviewer.preprocessing.retina import RetinaRoi
from octviewer.segmentation.classes import DEPTH_CLASS_COUNT, SegmentationClass
from octviewer.segmentation.preprocessing import INPUT_SHAPE

Target = NDArray[np.int16]

IRF = 1 << SegmentationClass.IRF
NOT_IRF = IRF << 1
ANY_DEPTH_CLASS = (1 << DEPTH_CLASS_COUNT) - 1
UNLABELED = ANY_DEPTH_CLASS | IRF | NOT_IRF
_IRF_LAYERS = sum(1 << index for index in range(SegmentationClass.RNFL, SegmentationClass.SRF))


def encode_classes(classes: Iterable[SegmentationClass]) -> int:
    """Return the bits of a pixel that belongs to one of `classes`."""
    bits = sum(1 << member for member in set(classes))
    not_irf = NOT_IRF if bits & ANY_DEPTH_CLASS else 0
    irf_layers = _IRF_LAYERS if bits & IRF else 0
    return bits | not_irf | irf_layers


def flatten_target(target: Target, roi: RetinaRoi) -> Target:
    """Sample `target` where `flatten_bscan` sampled the image."""
    y, x = ((np.arange(count) + 0.5) / count for count in INPUT_SHAPE)
    rows = (roi.get_top(x) + roi.height * y[:, None]) * target.shape[0] - 0.5
    columns = np.broadcast_to(x * target.shape[1] - 0.5, rows.shape)
    flattened = cv2.remap(
        target,
        columns.astype(np.float32),
        rows.astype(np.float32),
        cv2.INTER_NEAREST,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return np.asarray(flattened, np.int16)
