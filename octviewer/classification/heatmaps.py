"""The class activation map (CAM) methods, and rendering a heatmap in image coordinates."""

from enum import StrEnum

import numpy as np

from octviewer.core.arrays import Float32Array
from octviewer.preprocessing.transform import InputTransform


class CamMethod(StrEnum):
    GRAD_CAM_PLUS_PLUS = "Grad-CAM++"
    GRAD_CAM = "Grad-CAM"
    LAYER_CAM = "LayerCAM"
    SCORE_CAM = "Score-CAM"


def normalize_heatmap(heatmap: Float32Array) -> Float32Array:
    """Min-max normalization to the range 0 to 1."""
    return (heatmap - heatmap.min()) / np.maximum(np.ptp(heatmap), 1e-30)


def render_heatmap(
    heatmap: Float32Array, transform: InputTransform, shape: tuple[int, int]
) -> Float32Array:
    """A normalized array of `shape` that spans the image, with 0 outside the network's input."""
    return transform.to_image_coordinates(normalize_heatmap(heatmap), shape, outside=0)
