"""Perceptually uniform colormaps, for the window and for reports."""

from functools import cache

import cv2
import numpy as np

from octviewer.core.arrays import Float32Array, UInt8Array
from octviewer.presentation.overlays import ColorScale, OverlayKind

_COLORMAPS = {
    OverlayKind.HEATMAP: cv2.COLORMAP_INFERNO,
    OverlayKind.SPECKLE: cv2.COLORMAP_VIRIDIS,
    OverlayKind.ATTENUATION: cv2.COLORMAP_PLASMA,
}


def to_color_indices(values: Float32Array, scale: ColorScale) -> UInt8Array:
    """Lookup table indices from 1 to 255. NaN gives 0, which is transparent."""
    indices = scale.normalize(values) * 254 + 1.5
    return np.where(np.isnan(indices), 0, indices).astype(np.uint8)


@cache
def get_opaque_lut(colormap: int | None) -> UInt8Array:
    """The RGBA lookup table of an OpenCV colormap, or of grayscale for None."""
    ramp = np.linspace(0, 255, 255).round().astype(np.uint8)[:, None]
    lut = np.zeros((256, 4), np.uint8)
    lut[1:, :3] = ramp if colormap is None else cv2.applyColorMap(ramp, colormap)[:, 0, ::-1]
    lut[1:, 3] = 255
    return lut


@cache
def get_overlay_lut(kind: OverlayKind) -> UInt8Array:
    """Low heatmap values are transparent, so that the retina stays visible."""
    lut = get_opaque_lut(_COLORMAPS.get(kind, cv2.COLORMAP_CIVIDIS)).copy()
    if kind == OverlayKind.HEATMAP:
        lut[1:, 3] = np.interp(np.linspace(0, 1, 255), [0.04, 0.45], [0, 255])
    return lut
