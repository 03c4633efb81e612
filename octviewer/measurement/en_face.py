"""En face maps: one value for each A-scan, interpolated at its position on the fundus."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array
from octviewer.core.errors import InputError
from octviewer.scans.volume import ScanLine

_SIDE_PX = 512
_PARALLEL_TOLERANCE = np.sin(np.radians(2))
_MAX_GAP_MM = 1.05
_MAX_GAP_RAD = np.radians(46)
"""No values are interpolated between B-scans that are farther apart than these."""

Extent = tuple[float, float, float, float]


class _SamplingGrid(NamedTuple):
    """The B-scan and the position along it of each pixel of a map."""

    order: np.ndarray
    """The B-scan indices, sorted by position."""
    is_reversed: BoolArray
    """For each item of `order`, whether its A-scans run against the map's direction."""
    row: Float32Array
    """A fractional index into `order`."""
    fraction: Float32Array
    """Of the B-scan's length. NaN outside the scanned area."""


def interpolate_en_face(
    rows: np.ndarray, scan_lines: Sequence[ScanLine]
) -> tuple[Float32Array, Extent]:
    """Interpolate `rows`, one per B-scan, between parallel or radial `scan_lines` in any order.

    Raises InputError if the scan lines cover no area.
    """
    if len(rows) != len(scan_lines):
        raise ValueError(f"{len(rows)} rows for {len(scan_lines)} scan lines")
    endpoints = np.array(scan_lines, np.float32)
    grid, extent = _build_sampling_grid(endpoints.tobytes())
    rows = np.asarray(rows, np.float32)[grid.order]
    rows = np.where(grid.is_reversed[:, None], rows[:, ::-1], rows)
    return _sample_bilinear(rows, grid.row, grid.fraction), extent


@lru_cache(4)
def _build_sampling_grid(endpoint_bytes: bytes) -> tuple[_SamplingGrid, Extent]:
    """Cached, since all maps of a volume share it."""
    endpoints = np.frombuffer(endpoint_bytes, np.float32).reshape(-1, 2, 2)
    vectors = endpoints[:, 1] - endpoints[:, 0]
    lengths = np.hypot(*vectors.T)
    if len(endpoints) < 2 or not np.isfinite(endpoints).all() or lengths.min() == 0:
        raise InputError("a map needs two or more scan lines, each with a position and a length")
    low, high = endpoints.min(axis=(0, 1)), endpoints.max(axis=(0, 1))
    counts = np.maximum(np.rint((high - low) / (high - low).max() * _SIDE_PX), 1).astype(int)
    x, y = (
        (start + (np.arange(count) + 0.5) / count * (stop - start)).astype(np.float32)
        for start, stop, count in zip(low, high, counts, strict=True)
    )
    directions = vectors / lengths[:, None]
    parallel = (
        np.abs(directions @ (directions[0, 1], -directions[0, 0])).max() < _PARALLEL_TOLERANCE
    )
    grid = (_build_raster_grid if parallel else _build_radial_grid)(endpoints, x, y[:, None])
    inside = np.abs(grid.fraction - 0.5) <= 0.5 + 1e-4
    grid = grid._replace(
        row=np.where(inside, grid.row, 0).astype(np.float32),
        fraction=np.where(inside, grid.fraction, np.nan).astype(np.float32),
    )
    return grid, (float(low[0]), float(low[1]), float(high[0]), float(high[1]))


def _build_raster_grid(endpoints: Float32Array, x: Float32Array, y: Float32Array) -> _SamplingGrid:
    vector = endpoints[0, 1] - endpoints[0, 0]
    dx, dy = vector / np.hypot(*vector)
    offsets = endpoints.mean(axis=1) @ (-dy, dx)
    if np.ptp(offsets) < 1e-3:
        raise InputError("the B-scans all lie on one line, so they cover no area")
    order = np.argsort(offsets)
    row = _find_fractional_index(y * dx - x * dy, offsets[order], _MAX_GAP_MM)
    first, last = (endpoints[order] @ (dx, dy)).T
    start, stop = (
        _interpolate_at(row, extreme(first, last)) for extreme in (np.minimum, np.maximum)
    )
    return _SamplingGrid(order, first > last, row, (x * dx + y * dy - start) / (stop - start))


def _build_radial_grid(endpoints: Float32Array, x: Float32Array, y: Float32Array) -> _SamplingGrid:
    midpoints = endpoints.mean(axis=1)
    center = midpoints.mean(axis=0)
    if np.abs(midpoints - center).max() > 0.25:
        raise InputError("the scan lines are neither parallel nor radial, so they make no map")
    # Each scan line is used from both ends, so that every spoke is the right half of a row.
    spokes = np.concatenate([endpoints[:, 1] - midpoints, endpoints[:, 0] - midpoints])
    angles = np.arctan2(spokes[:, 1], spokes[:, 0]) % (2 * np.pi)
    order = np.argsort(angles)
    order = np.append(order, order[0])
    spoke_angles = angles[order]
    spoke_angles[-1] += 2 * np.pi
    x, y = x - center[0], y - center[1]
    angle = (np.arctan2(y, x) - spoke_angles[0]) % (2 * np.pi) + spoke_angles[0]
    row = _find_fractional_index(angle, spoke_angles, _MAX_GAP_RAD)
    fraction = 0.5 + 0.5 * np.hypot(x, y) / _interpolate_at(row, np.hypot(*spokes[order].T))
    return _SamplingGrid(order % len(endpoints), order >= len(endpoints), row, fraction)


def _find_fractional_index(positions: np.ndarray, knots: np.ndarray, max_gap: float) -> np.ndarray:
    """Return each position's index in the sorted `knots`, or NaN outside them or in a gap."""
    index = np.interp(positions, knots, np.arange(len(knots)))
    gaps = np.diff(knots)[np.minimum(index.astype(int), len(knots) - 2)]
    inside = (knots[0] - 1e-4 <= positions) & (positions <= knots[-1] + 1e-4)
    return np.where(inside & (gaps <= max_gap), index, np.nan)


def _interpolate_at(index: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.interp(index, np.arange(len(values)), values)


def _sample_bilinear(rows: Float32Array, row: Float32Array, fraction: Float32Array) -> Float32Array:
    """Sample at `fraction` of each row's length. A NaN affects only its nearest neighbors."""
    inside = np.isfinite(fraction)
    valid = np.isfinite(rows)
    column = np.where(inside, fraction * (rows.shape[1] - 1), np.float32(0))
    total, weight = (
        cv2.remap(plane, column, row, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for plane in (np.where(valid, rows, np.float32(0)), valid.astype(np.float32))
    )
    return np.asarray(total / np.where(inside & (weight >= 0.5), weight, np.nan), np.float32)
