"""Removal of text that is burned into a B-scan's pixels.

Text can be anywhere, so only the retina is kept. Text across the retina is detected by its rows
of sharp vertical edges, which layers and speckle lack. Small gray or black text there can remain.
"""

from collections.abc import Callable

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, UInt8Array
from octviewer.preprocessing.crop import find_crop_region
from octviewer.segmentation.classical.segmenter import find_boundaries

_MIN_RETINA_WIDTH = 0.25
"""The fraction of columns in which both boundaries must be found."""
_VITREOUS_MARGIN = 0.08
_CHOROID_MARGIN = 0.35
"""Both margins are fractions of the median retinal thickness."""
_DOWNSAMPLING_FACTORS = (1, 2, 4)
_WORD_WIDTH_PX = 49
_MAX_STROKE_SIZE_PX = (7, 3)


def mask_burned_in_text(image: UInt8Array) -> UInt8Array:
    """Fills all but `find_text_free_retina(image)` with the background: black, or white if the
    image is inverted.
    """
    mask = find_text_free_retina(image)
    background = 255 if mask.any() and find_crop_region(image).inverted else 0
    return np.where(mask, image, np.uint8(background))


def find_text_free_retina(image: UInt8Array) -> BoolArray:
    """The pixels of `image` that are safe to show. All False if no retina is found."""
    crop = find_crop_region(image)
    bscan = crop.extract(image)
    text = _find_text(bscan, _find_ink_edges, min_edge_count=6)
    possible_text = text | _find_text(bscan, _find_straight_edges, min_edge_count=4)
    # Text in the vitreous would otherwise be segmented as the ILM.
    boundaries = find_boundaries(np.where(possible_text, _open(bscan, 41, 1), bscan))
    height, width = bscan.shape
    mask = np.zeros(image.shape, bool)
    found_columns = np.flatnonzero(boundaries.bm >= boundaries.ilm)
    if len(found_columns) < _MIN_RETINA_WIDTH * width:
        return mask
    ilm = np.interp(np.arange(width), found_columns, boundaries.ilm[found_columns])
    bm = np.interp(np.arange(width), found_columns, boundaries.bm[found_columns])
    thickness = np.median(bm - ilm)
    # Bridging narrow dips keeps the roof of a cyst that the segmented ILM falls into.
    top = _open(ilm[None], width // 8 | 1, 1)
    rows = np.arange(height)[:, None]
    retina = (rows > top - _VITREOUS_MARGIN * thickness) & (rows < bm + _CHOROID_MARGIN * thickness)
    retina[:, : found_columns[0]] = False
    retina[:, found_columns[-1] + 1 :] = False
    # Beside coarse speckle, the opening above lowers the ILM at a peak. Tissue is wider than ink.
    solid = _open(bscan, *_MAX_STROKE_SIZE_PX)
    is_tissue = solid > np.median(solid[(rows >= ilm) & (rows <= bm + 1)]) / 2
    mask[crop.slices] = retina & ~text & ~(possible_text & (rows < top) & ~is_tissue)
    return mask


def _find_text(
    image: UInt8Array,
    find_edges: Callable[[UInt8Array, np.ndarray], np.ndarray],
    *,
    min_edge_count: int,
) -> BoolArray:
    """Boxes around the words that have `min_edge_count` edges in `_WORD_WIDTH_PX` columns."""
    height, width = image.shape
    mask = np.zeros(image.shape, bool)
    for factor in _DOWNSAMPLING_FACTORS:
        size = max(width // factor, 1), max(height // factor, 1)
        small = np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
        gradient = cv2.Sobel(small, cv2.CV_16S, 1, 0, ksize=1)
        edge_starts = np.zeros(small.shape, np.uint8)
        for edges in (find_edges(small, gradient), find_edges(small, -gradient)):
            edge_starts[:, 1:] |= edges[:, 1:] > edges[:, :-1]
        counts = cv2.boxFilter(
            edge_starts, -1, (_WORD_WIDTH_PX, 1), normalize=False, borderType=cv2.BORDER_CONSTANT
        )
        words = _erode(counts >= min_edge_count, 1, 3)
        boxes = _dilate(edge_starts & _dilate(words, 2 * _WORD_WIDTH_PX + 1, 3), 31, 7)
        mask |= cv2.resize(boxes, (width, height), interpolation=cv2.INTER_NEAREST) > 0
    return mask


def _find_straight_edges(image: UInt8Array, gradient: np.ndarray) -> np.ndarray:
    """Edges that stay in one column for 5 rows. Sensitive, so coarse speckle has some too."""
    return _open(gradient, 1, 5) > 30


def _find_ink_edges(image: UInt8Array, gradient: np.ndarray) -> np.ndarray:
    """Edges, 3 rows tall, of a white stroke or of a stroke with constant intensity."""
    minimum = _erode(image, 1, 3)
    maximum = _dilate(image, 1, 3)
    is_constant = (maximum - minimum <= 5) & ((minimum > 80) | (maximum <= 5))
    contrast = _erode(gradient, 1, 3)
    constant_edges = (contrast > 40) & _dilate(is_constant, 3, 1)
    white_edges = (contrast > 60) & _dilate(minimum >= 200, 3, 1)
    return _dilate(constant_edges | white_edges, 1, 3)


def _erode(values: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.erode(_to_numeric(values), np.ones((height, width), np.uint8))


def _dilate(values: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.dilate(_to_numeric(values), np.ones((height, width), np.uint8))


def _open(values: np.ndarray, width: int, height: int) -> np.ndarray:
    return _dilate(_erode(values, width, height), width, height)


def _to_numeric(values: np.ndarray) -> np.ndarray:
    return values.view(np.uint8) if values.dtype == bool else values
