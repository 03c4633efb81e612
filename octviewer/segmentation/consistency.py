"""Corrections of a B-scan's segmentation from its neighbors in a dense volume."""

from collections.abc import Sequence

import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array, find_runs
from octviewer.scans.geometry import calibrate_volume, has_unverified_order
from octviewer.scans.volume import Volume
from octviewer.segmentation.boundaries import BM, LayerBoundaries
from octviewer.segmentation.classes import SegmentationClass
from octviewer.segmentation.result import BScanSegmentation

_MAX_BM_DISTANCE_UM = 270
"""BM is smooth over this distance. It admits the adjacent B-scans of a 25-line macular raster."""
_MAX_BM_NEIGHBOR_COUNT = 2
"""On each side."""
_MIN_BM_ERROR_UM = 15
_MIN_OVERLAP_COLUMNS = 32
_MAX_SPECK_SPACING_UM = 65
"""In a sparser raster, a real microcyst can lie on a single B-scan."""
_MAX_SPECK_AREA_UM2 = 3000
_SPECK_MARGIN_UM = 100
"""How far to each side a lesion on an adjacent B-scan confirms a speck."""
_SPECK_CLASS_GROUPS = ((SegmentationClass.IRF,), (SegmentationClass.SRF, SegmentationClass.SHRM))
"""Not PED, since small drusen are isolated by nature."""


def apply_neighbor_consistency(
    segmentations: Sequence[BScanSegmentation], volume: Volume
) -> list[BScanSegmentation]:
    """Correct outliers of BM and remove isolated specks. Unchanged items are returned as is.

    Nothing changes unless the order and spacing of the B-scans are known, and close enough.
    """
    results = list(segmentations)
    volume = calibrate_volume(volume)
    is_uniform = len({item.lesions.shape for item in results}) == 1
    if len(results) < 3 or not is_uniform or has_unverified_order(volume):
        return results
    if not (volume.scan_lines and volume.axial_um and volume.lateral_um):
        return results
    # For each pair of adjacent B-scans, the larger distance between corresponding endpoints.
    steps_um = 1000 * np.linalg.norm(np.diff(volume.scan_lines, axis=0), axis=2).max(axis=1)
    positions_um = np.concatenate([[0], np.cumsum(steps_um)])

    def get_neighbors(index: int, count: int, max_distance_um: float) -> list[BScanSegmentation]:
        """Return up to `count` pairs, each with one B-scan from either side."""
        neighbors = []
        for step in range(1, min(count, index, len(results) - 1 - index) + 1):
            pair = [index - step, index + step]
            if np.abs(positions_um[pair] - positions_um[index]).max() <= max_distance_um:
                neighbors += [segmentations[neighbor] for neighbor in pair]
        return neighbors

    for index in range(len(results)):
        if neighbors := get_neighbors(index, _MAX_BM_NEIGHBOR_COUNT, _MAX_BM_DISTANCE_UM):
            results[index] = _correct_bm(results[index], neighbors, volume.axial_um)
        if neighbors := get_neighbors(index, 1, _MAX_SPECK_SPACING_UM):
            spacing_um = volume.axial_um, volume.lateral_um
            results[index] = _remove_specks(results[index], neighbors, *spacing_um)
    return results


def _correct_bm(
    segmentation: BScanSegmentation, neighbors: Sequence[BScanSegmentation], axial_um: float
) -> BScanSegmentation:
    """Move BM to the median of its own and the neighbors' positions, where it is far from that."""
    bm = segmentation.boundaries.bm
    rpe_bottom = segmentation.boundaries["RPE_BOTTOM"]
    aligned = [_align_boundary(neighbor.boundaries.bm, bm) for neighbor in neighbors]
    # An unsegmented neighbor counts as agreeing.
    errors = np.median([np.zeros_like(bm), *np.nan_to_num(np.subtract(aligned, bm))], axis=0)
    # Eye motion bends the RPE and BM together, and must not produce a PED that no neighbor has.
    has_ped = [item.boundaries.bm - item.boundaries["RPE_BOTTOM"] > 1 for item in neighbors]
    errors[(errors > 0) & (np.mean(has_ped, axis=0) <= 0.5)] = 0
    errors = np.clip(bm + errors, rpe_bottom, len(segmentation.lesions)) - bm
    is_outlier = np.zeros(len(bm), bool)
    for run in find_runs(np.abs(errors) > 0.5):
        is_outlier[run] = np.abs(errors[run]).max() * axial_um >= _MIN_BM_ERROR_UM
    if not is_outlier.any():
        return segmentation

    corrected = np.where(is_outlier, bm + errors, bm)
    centers = np.arange(len(segmentation.lesions), dtype=np.float32)[:, None] + 0.5
    lesions = segmentation.lesions.copy()
    lesions[is_outlier & (lesions == SegmentationClass.PED.value)] = 0
    lesions[is_outlier & (rpe_bottom <= centers) & (centers < corrected)] = SegmentationClass.PED
    rows = {**segmentation.boundaries.rows, BM: corrected}
    return BScanSegmentation(LayerBoundaries(rows), lesions)


def _align_boundary(boundary: Float32Array, reference: Float32Array) -> Float32Array:
    """Shift and tilt `boundary` onto `reference`, since the eye moves between B-scans."""
    differences = reference - boundary
    columns = np.flatnonzero(np.isfinite(differences))
    if len(columns) < _MIN_OVERLAP_COLUMNS:
        return np.full_like(boundary, np.nan)
    columns = columns[:: len(columns) // _MIN_OVERLAP_COLUMNS]
    # Least median of residuals over the lines through each pair of distant samples.
    first, second = np.triu_indices(len(columns), len(columns) // 4)
    samples = differences[columns]
    slopes = (samples[second] - samples[first]) / (columns[second] - columns[first])
    intercepts = samples[first] - slopes * columns[first]
    residuals = np.abs(intercepts[:, None] + slopes[:, None] * columns - samples)
    best = np.sort(residuals)[:, len(columns) // 2].argmin()
    shift = intercepts[best] + slopes[best] * np.arange(len(boundary))
    return np.asarray(boundary + shift, np.float32)


def _remove_specks(
    segmentation: BScanSegmentation,
    neighbors: Sequence[BScanSegmentation],
    axial_um: float,
    lateral_um: float,
) -> BScanSegmentation:
    margin = round(_SPECK_MARGIN_UM / lateral_um)
    for classes in _SPECK_CLASS_GROUPS:
        mask = _select_classes(segmentation, classes)
        areas_um2 = mask.sum(axis=0, dtype=np.uint16) * axial_um * lateral_um
        is_speck = np.zeros(len(areas_um2), bool)
        for run in find_runs(areas_um2 > 0):
            if areas_um2[run].sum() <= _MAX_SPECK_AREA_UM2:
                nearby = slice(max(run.start - margin, 0), run.stop + margin)
                is_speck[run] = all(_is_clear(item, classes, nearby) for item in neighbors)
        if is_speck.any():
            rows = dict(segmentation.boundaries.rows)
            if SegmentationClass.SRF in classes:  # its height goes to the layer above it
                rows["OS_TIPS"] = np.where(is_speck, rows["RPE_TOP"], rows["OS_TIPS"])
            lesions = np.where(mask & is_speck, np.uint8(0), segmentation.lesions)
            segmentation = BScanSegmentation(LayerBoundaries(rows), lesions)
    return segmentation


def _is_clear(
    segmentation: BScanSegmentation, classes: Sequence[SegmentationClass], columns: slice
) -> bool:
    """Return whether `columns` are all segmented, and contain none of `classes`."""
    is_segmented = np.isfinite(segmentation.boundaries.ilm[columns]).all()
    return bool(is_segmented) and not _select_classes(segmentation, classes, columns).any()


def _select_classes(
    segmentation: BScanSegmentation,
    classes: Sequence[SegmentationClass],
    columns: slice = slice(None),
) -> BoolArray:
    lesions = segmentation.lesions[:, columns]
    return np.asarray(np.any([lesions == member.value for member in classes], axis=0))
