"""Detection of shuffled or missing B-scans, from adjacent ones and from the foveal pit."""

import numpy as np

from octviewer.core.arrays import Float32Array
from octviewer.measurement.thickness import ThicknessMap

MISSING_PIT_NOTE = (
    "these images show no foveal pit, so its B-scans may be missing: "
    "the sectors are measured only if the grid's center is specified"
)
MIN_BSCAN_COUNT = 16
"""In a sparser raster, adjacent B-scans differ as much as arbitrary ones."""
_QUANTILE = 0.3
_MIN_DIFFERENCE_UM = 8
_MAX_ADJACENT_TO_ARBITRARY_RATIO = 0.7
_MAX_JUMP_RATIO = 3.5
_WINDOW_RADIUS = 5
_MAX_SAMPLE_COUNT = 64
_PIT_RADIUS_MM = 1
_MIN_PIT_COVERAGE = 0.9
_MIN_PIT_ASPECT_RATIO = 0.6
"""Two intact real volumes measure 0.77 and 0.85, and below 0.6 without their 3 central B-scans."""


def find_order_error(thickness_um: Float32Array) -> str | None:
    """Describe why the rows of `thickness_um` are not consecutive B-scans, or return None.

    A gap that is symmetric about the fovea has similar sides: see `find_pit_error`.
    """
    is_valid = np.isfinite(thickness_um).mean(axis=1) > 0.6
    indices = np.flatnonzero(is_valid)
    if len(indices) < MIN_BSCAN_COUNT:
        return None
    profiles = thickness_um[is_valid]
    # A pair that spans an unsegmented or missing B-scan is expected to differ more.
    steps = _compute_distance(profiles[:-1], profiles[1:]) / np.diff(indices)
    sample = profiles[:: len(profiles) // _MAX_SAMPLE_COUNT + 1]
    arbitrary = _compute_distance(sample[:, None], sample).mean()
    if np.median(steps) > max(_MAX_ADJACENT_TO_ARBITRARY_RATIO * arbitrary, _MIN_DIFFERENCE_UM):
        return "adjacent B-scans do not match, so they appear to be out of order"

    padded = np.pad(steps, _WINDOW_RADIUS, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _WINDOW_RADIUS + 1)
    limits = np.maximum(_MAX_JUMP_RATIO * np.median(windows, axis=1), _MIN_DIFFERENCE_UM)
    jumps = np.flatnonzero(steps > limits).tolist()
    # A single B-scan that differs from both neighbors is a segmentation error.
    is_single_outlier = len(jumps) == 2 and jumps[1] == jumps[0] + 1
    if not jumps or is_single_outlier or jumps in ([0], [len(steps) - 1]):
        return None
    first, second = indices[jumps[0] : jumps[0] + 2] + 1
    return f"B-scans {first} and {second} do not match: some may be missing or out of order"


def _compute_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a low quantile of the absolute difference, which even a wide lesion leaves small."""
    step = first.shape[-1] // _MAX_SAMPLE_COUNT + 1
    errors: np.ndarray = first[..., ::step] - second[..., ::step]
    magnitudes: np.ndarray = np.abs(errors)
    differences = np.sort(magnitudes)  # NaN sorts last
    ranks = (_QUANTILE * np.isfinite(differences).sum(axis=-1, keepdims=True)).astype(int)
    return np.nan_to_num(np.take_along_axis(differences, ranks, -1)[..., 0])


def find_pit_error(inner_retina: ThicknessMap, fovea_mm: tuple[float, float]) -> str | None:
    """Describe why B-scans appear to be missing from the foveal pit, or return None."""
    if _compute_pit_aspect_ratio(inner_retina, fovea_mm) < _MIN_PIT_ASPECT_RATIO:
        return (
            "the foveal pit is too narrow across the B-scans: "
            "some may be missing, or the spacing may be wrong"
        )
    return None


def _compute_pit_aspect_ratio(inner_retina: ThicknessMap, fovea_mm: tuple[float, float]) -> float:
    """Return the foveal pit's extent across horizontal B-scans, relative to that along them.

    A pit is nearly circular, and B-scans that are missing from it shorten only the first extent.
    NaN if too little of the pit is segmented.
    """
    values = inner_retina.values_um
    x, y = inner_retina.get_position_mm(*np.indices(values.shape))
    dx = x - fovea_mm[0]
    dy = y - fovea_mm[1]
    is_inside = np.hypot(dx, dy) < _PIT_RADIUS_MM
    is_valid = is_inside & np.isfinite(values)
    if is_valid.sum() <= _MIN_PIT_COVERAGE * is_inside.sum():
        return np.nan
    half_depth_um = np.quantile(values[is_valid], [0.01, 0.9]).mean()
    weights = np.maximum(half_depth_um - values[is_valid], 1e-6)
    x_variance, y_variance = np.cov(dx[is_valid], dy[is_valid], aweights=weights).diagonal()
    return float(np.sqrt(y_variance / x_variance))
