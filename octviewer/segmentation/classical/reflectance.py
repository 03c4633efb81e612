"""Resampling a B-scan from any scanner to the segmenter's fixed grid and intensity range."""

from dataclasses import dataclass

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array, UInt8Array
from octviewer.preprocessing.masking import find_white_margins
from octviewer.segmentation.classical.curves import extract_strip

COLUMN_COUNT = 256
ROW_UM = 4.0
_MIN_CONTRAST = 12
"""In gray levels, between the vitreous and the brightest layer."""


@dataclass(frozen=True)
class Reflectance:
    image: Float32Array
    """0 in the vitreous and about 1 in the brightest layer. Rows without tissue are cropped."""
    valid: BoolArray
    """False in the margins, where `image` is 0."""
    has_signal: BoolArray
    """For each column, whether it has any signal above the background."""
    inner_retina_level: float
    """The median intensity of the inner retina."""
    first_row: int
    row_scale: float
    """Rows of the source image per row of `image`."""

    def is_valid_at(self, curve: np.ndarray) -> BoolArray:
        """Return where `curve` is inside the image and outside its margins."""
        rows = np.rint(curve).astype(int)
        clipped = rows.clip(0, len(self.valid) - 1)
        return self.valid[clipped, np.arange(COLUMN_COUNT)] & (rows == clipped)

    def to_image_coordinates(self, curve: np.ndarray, valid: BoolArray, width: int) -> Float32Array:
        """Map `curve` to the rows and the `width` columns of the source image."""
        x = (np.arange(width) + 0.5) / width * COLUMN_COUNT - 0.5
        columns = np.arange(COLUMN_COUNT)
        rows = (np.interp(x, columns, curve) + 0.5 + self.first_row) * self.row_scale
        return np.where(np.interp(x, columns, valid) > 0.5, rows, np.nan).astype(np.float32)


def normalize_reflectance(source: UInt8Array, axial_um: float) -> Reflectance | None:
    """Return None if `source` has too little contrast."""
    row_count = int(np.clip(len(source) * axial_um / ROW_UM, 48, 2048))
    narrow = _resize_image(source, len(source))
    valid = _resize_image((~find_white_margins(narrow)).view(np.uint8), row_count) > 0
    resized = _resize_image(narrow, row_count) * valid
    coarse = cv2.blur(resized, (7, 5))[:, 2::4]
    coarse_valid = valid[:, 2::4]
    if not coarse_valid[::4].any():
        return None
    background = np.quantile(coarse[::4][coarse_valid[::4]], 0.2)
    peak = np.quantile(coarse.max(axis=0), 0.75)
    if peak - background < _MIN_CONTRAST:
        return None
    tissue = _find_tissue_components(coarse > background + 0.27 * (peak - background))
    has_tissue = tissue.any(axis=0)
    top = tissue.argmax(axis=0)
    vitreous = extract_strip(coarse * coarse_valid, top, -50, -10)[:, has_tissue & (top > 10)]
    vitreous = vitreous[vitreous > 0]  # Black pixels are margin too.
    floor = np.median(vitreous) if vitreous.size > 100 else background
    if peak - floor < _MIN_CONTRAST:
        return None

    tissue_rows = np.flatnonzero(tissue.any(axis=1))
    roi = slice(max(int(tissue_rows[0]) - 60, 0), tissue_rows[-1] + 40)
    image = (resized[roi] - np.float32(floor)) / np.float32(peak - floor) * valid[roi]
    image = cv2.GaussianBlur(image, (3, 7), 0.6, sigmaY=1.0)
    column_peak = cv2.blur(image, (3, 5)).max(axis=0)
    # Compensate for vignetting.
    image /= np.clip(cv2.blur(cv2.dilate(column_peak[None], np.ones((1, 15))), (31, 1)), 0.5, 1)
    inner_retina = extract_strip(image[:, 2::4], top - roi.start, 8, 32)[:, has_tissue]
    return Reflectance(
        image=image,
        valid=valid[roi],
        has_signal=column_peak > 0.25,
        inner_retina_level=float(np.clip(np.median(inner_retina), 0.2, 0.7)),
        first_row=roi.start,
        row_scale=len(source) / row_count,
    )


def _find_tissue_components(bright: BoolArray) -> BoolArray:
    """Keep the large connected components, not icons, floaters or glare along the top edge."""
    closed = cv2.morphologyEx(bright.view(np.uint8), cv2.MORPH_CLOSE, np.ones((15, 1)))
    components: np.ndarray = cv2.connectedComponents(closed)[1]
    areas = np.bincount(components.ravel(), closed.ravel())
    is_tissue = areas > 0.1 * areas.max()
    is_tissue[components[0]] = False
    is_tissue[areas.argmax()] = True
    return is_tissue[components]


def _resize_image(image: np.ndarray, height: int) -> np.ndarray:
    method = cv2.INTER_AREA if COLUMN_COUNT * height < image.size else cv2.INTER_LINEAR
    return cv2.resize(image, (COLUMN_COUNT, height), interpolation=method)
