"""Masking the pixels of a B-scan that are not OCT signal: margins and burned-in marks."""

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array, UInt8Array
from octviewer.preprocessing.crop import CropRegion, find_crop_region
from octviewer.scans.volume import BScan


def extract_masked_image(bscan: BScan) -> Float32Array:
    """The cropped image, with NaN for margins and burned-in marks."""
    image, valid = extract_image_and_mask(bscan, find_crop_region(bscan.to_uint8()))
    return np.where(valid, image, np.float32(np.nan))


def extract_image_and_mask(bscan: BScan, crop: CropRegion) -> tuple[Float32Array, BoolArray]:
    """The cropped image, from 0 to 1 with bright tissue, and the mask of its valid pixels."""
    image = crop.extract(bscan.to_float32())
    quantized = cv2.convertScaleAbs(image, alpha=255).astype(np.uint8)
    return image, ~(find_white_margins(quantized) | _find_burned_in_marks(quantized))


def find_white_margins(image: UInt8Array) -> BoolArray:
    """The white wedges that a scanner's registration leaves along the edges."""
    white = (image >= 240).view(np.uint8)
    margins = np.zeros(image.shape, bool)
    for edge in (np.s_[:], np.s_[::-1]):
        if white[edge][0].any():
            margins[edge] |= np.logical_and.accumulate(white[edge], axis=0)
    if white[:, [0, -1]].any():
        # A bright layer also reaches the sides, but is not this tall.
        tall = cv2.morphologyEx(white, cv2.MORPH_OPEN, np.ones((len(image) // 12 | 1, 1)))
        for edge in (np.s_[:], np.s_[::-1]):
            margins[:, edge] |= np.logical_and.accumulate(tall[:, edge], axis=1)
    # A margin a pixel or two wide is no longer white once the image has been downsampled.
    for side, inner in ((0, 3), (-1, -4)):
        margins[:, side] |= np.median(image[:, side]) > np.median(image[:, inner]) + 30
    return cv2.dilate(margins.view(np.uint8), np.ones((5, 5))).view(bool)


def _find_burned_in_marks(image: UInt8Array) -> BoolArray:
    """Thin bright strokes in the dark region below the retina: an icon, a scale bar or text.

    Counted as signal, they would lower the attenuation of every pixel above them.
    """
    background = cv2.dilate(cv2.medianBlur(image[::4, ::4].copy(), 5), np.ones((3, 3)))
    is_dark = background < np.quantile(background, 0.4) + 15
    threshold = np.where(
        is_dark & np.logical_or.accumulate(~is_dark, axis=0),
        cv2.add(background, np.full_like(background, 50)),
        255,
    )
    strokes = image > cv2.resize(threshold, image.shape[::-1], interpolation=cv2.INTER_NEAREST)
    return cv2.dilate(strokes.view(np.uint8), np.ones((3, 3))).view(bool)
