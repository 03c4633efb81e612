"""Path search and smoothing for curves that have one row in each column of an image."""

from functools import cache
from itertools import pairwise

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from octviewer.core.arrays import BoolArray


def find_optimal_path(score: np.ndarray, step_cost: float) -> np.ndarray:
    """Return the rows that maximize the total `score` minus `step_cost` per row of vertical step.

    Dynamic programming. The cost is linear, so a step of any height takes two running maxima.
    """
    row_count = len(score)
    ramp = np.arange(row_count, dtype=np.float32) * np.float32(step_cost)
    double_ramp = 2 * ramp
    totals = np.array(score.T, np.float32, order="C")
    totals += ramp
    running_maximum = np.maximum.accumulate
    for previous, column in pairwise(totals):
        best_from_above = running_maximum(previous) - double_ramp
        column += running_maximum(best_from_above[::-1])[::-1]
        column += ramp
    totals -= ramp
    costs = np.concatenate([ramp[:0:-1], ramp])
    path = [int(totals[-1].argmax())]
    for column in totals[-2::-1]:
        start = row_count - 1 - path[-1]
        path.append(int((column - costs[start : start + row_count]).argmax()))
    return np.array(path[::-1])


def extract_strip(image: np.ndarray, curve: np.ndarray, first: int, last: int) -> np.ndarray:
    """Return the flattened strip from `first` to `last` rows below `curve`. Above is negative."""
    rows = (curve + np.arange(first, last + 1)[:, None]).astype(np.float32)
    columns = np.tile(np.arange(len(curve), dtype=np.float32), (len(rows), 1))
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def find_guided_path(
    score: np.ndarray, guide: np.ndarray, first: int, last: int, step_cost: float
) -> np.ndarray:
    """Return the optimal path in a strip along `guide`, whose own slope has no cost."""
    return guide + first + find_optimal_path(extract_strip(score, guide, first, last), step_cost)


def median_filter(curve: np.ndarray, size: int) -> np.ndarray:
    windows = sliding_window_view(np.pad(curve, size // 2, "reflect"), size)
    return np.sort(windows)[:, size // 2]


def fit_spline(curve: np.ndarray, scale: float, valid: BoolArray | bool = True) -> np.ndarray:
    """Fit a P-spline to the `valid` points, suppressing variation within `scale` columns."""
    basis, penalty = _build_spline_basis(len(curve), scale)
    weighted = basis.T * (valid + 1e-6)
    return basis @ np.linalg.solve(weighted @ basis + penalty, weighted @ curve)


def compute_lower_hull(curve: np.ndarray, valid: BoolArray, curvature: float) -> np.ndarray:
    """Return the shallowest curve under the `valid` points, with at most `curvature` rows/col²."""
    columns = np.arange(len(curve))
    parabola = curvature / 2 * (columns - len(curve) / 2) ** 2
    vertices: list[tuple[int, float]] = []
    for x, y in zip(columns[valid].tolist(), (curve - parabola)[valid].tolist(), strict=True):
        while len(vertices) > 1:
            (x0, y0), (x1, y1) = vertices[-2:]
            if (y1 - y0) * (x - x0) > (y - y0) * (x1 - x0):
                break
            vertices.pop()
        vertices.append((x, y))
    return np.interp(columns, *np.transpose(vertices)) + parabola


@cache
def _build_spline_basis(length: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the cubic B-spline basis, and the penalty on its second differences."""
    spacing = max(scale, 4)
    knots = np.arange(-1, length / spacing + 2)
    distance = np.abs(np.arange(length)[:, None] / spacing - knots)
    basis = (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
    differences = np.diff(np.eye(len(knots)), 2, axis=0)
    return basis, scale**4 / spacing**3 * differences.T @ differences
