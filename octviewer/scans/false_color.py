"""Inversion of the rainbow color maps in which scanners export B-scans."""

from functools import cache

import cv2
import numpy as np

from octviewer.core.arrays import Float32Array
from octviewer.scans.volume import BScan

# Evenly spaced control points, as hexadecimal RGB, from the weakest signal to the strongest.
_SCANNER_COLOR_MAPS = (
    "000000 0000ff 00ff00 ffff00 ff0000 ffffff",
    "000000 0000ff 00ffff 00ff00 ffff00 ff0000 ffffff",
    "000000 00ff00 ffff00 ff0000 ffffff",
)
_OPENCV_COLOR_MAPS = (cv2.COLORMAP_JET, cv2.COLORMAP_TURBO)
_SAMPLE_COUNT = 2000
_MIN_COLORED_FRACTION = 0.04
_MAX_MEAN_DISTANCE = 40
"""From the colored pixels to the color map, in 8-bit RGB. JPEG compression accounts for most."""
_MIN_LEVEL_COUNT = 12
"""Of 32 intensity bins. Annotation lines and tinted images populate only a few."""
_MIN_LAYERING_RATIO = 2


def invert_false_color(rgb: np.ndarray, bscan: BScan) -> BScan | None:
    """Return the intensities that a color map rendered as `rgb`, or None if that is ambiguous.

    `bscan` is the luminance of `rgb`, which is kept for gray regions such as a fundus image.
    """
    mask = bscan.color_mask
    if mask is None or mask[::4, ::4].mean() < _MIN_COLORED_FRACTION or bscan.black_level:
        return None
    scale = np.float32(255 / bscan.white_level)
    colors = rgb[::4, ::4][mask[::4, ::4]]
    sample = colors[:: max(len(colors) // _SAMPLE_COUNT, 1)] * scale
    fits = [_match_colors(sample, color_map) for color_map in _build_color_maps()]
    best = int(np.argmin([distances.mean() for _, distances in fits]))
    levels, distances = fits[best]
    level_count = np.count_nonzero(np.bincount(levels // 8) > 0.004 * len(levels))
    if distances.mean() > _MAX_MEAN_DISTANCE or level_count < _MIN_LEVEL_COUNT:
        return None

    image = bscan.to_uint8().copy()
    for row, row_colors in enumerate(rgb):
        levels, distances = _match_colors(row_colors * scale, _build_color_maps()[best])
        np.copyto(image[row], levels, where=mask[row] | (distances < _MAX_MEAN_DISTANCE))
    # A B-scan is layered on a dark background, unlike a thickness map in the same colors.
    region = image[:, mask.mean(axis=0) > _MIN_COLORED_FRACTION / 2]
    is_layered = region.mean(axis=1).std() > _MIN_LAYERING_RATIO * region.mean(axis=0).std()
    if not is_layered or np.median(region) >= 128:
        return None
    return BScan(image, 0, 255, source_values=bscan.values)


def _match_colors(colors: np.ndarray, color_map: Float32Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the level of the nearest entry of `color_map` for each color, and its distance."""
    colors = np.clip(colors, 0, 255, dtype=np.float32)
    levels = ((color_map**2).sum(axis=1) - 2 * colors @ color_map.T).argmin(axis=1)
    return levels.astype(np.uint8), np.linalg.norm(colors - color_map[levels], axis=1)


@cache
def _build_color_maps() -> list[Float32Array]:
    """Return the RGB color of each of 256 levels, for each known color map."""
    levels = np.arange(256, dtype=np.uint8)
    tables = [cv2.applyColorMap(levels[None], code)[0, :, ::-1] for code in _OPENCV_COLOR_MAPS]
    for description in _SCANNER_COLOR_MAPS:
        points = np.frombuffer(bytes.fromhex(description), np.uint8).reshape(-1, 3)
        positions = np.linspace(0, 255, len(points))
        tables.append(np.transpose([np.interp(levels, positions, values) for values in points.T]))
    return [table.astype(np.float32) for table in tables]
