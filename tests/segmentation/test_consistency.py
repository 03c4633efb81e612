from dataclasses import replace

import numpy as np
import pytest

from octviewer.scans.volume import build_raster_lines
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.classes import SegmentationClass
from octviewer.segmentation.consistency import apply_neighbor_consistency
from octviewer.segmentation.result import BScanSegmentation
from tests.support.segmentations import erase_columns, simulate_segmented_volume


def set_spacing(volume, slice_um):
    lines = build_raster_lines(volume.width, volume.bscan_count, volume.lateral_um, slice_um)
    return replace(volume, scan_lines=lines)


def replace_item(segmentations, index, segmentation):
    return [*segmentations[:index], segmentation, *segmentations[index + 1 :]]


def shift_boundaries(segmentation, shift):
    rows = {name: positions + shift for name, positions in segmentation.boundaries.rows.items()}
    return BScanSegmentation(LayerBoundaries(rows), segmentation.lesions)


def remove_ped(segmentation):
    """Make BM follow the RPE, as a network does where BM is invisible."""
    rows = {**segmentation.boundaries.rows, "BM": segmentation.boundaries["RPE_BOTTOM"]}
    lesions = np.where(segmentation.lesions == SegmentationClass.PED, 0, segmentation.lesions)
    return BScanSegmentation(LayerBoundaries(rows), lesions)


def paint_lesion(segmentation, lesion, size):
    lesions = segmentation.lesions.copy()
    lesions[200 : 200 + size, 60 : 60 + size] = lesion
    return BScanSegmentation(segmentation.boundaries, lesions)


@pytest.mark.parametrize("pathology", ["NORMAL", "CNV", "DRUSEN"])
def test_apply_neighbor_consistency_ground_truth_is_unchanged(pathology):
    volume, segmentations = simulate_segmented_volume(pathology)
    assert apply_neighbor_consistency(segmentations, volume) == list(segmentations)


def test_apply_neighbor_consistency_bm_outlier_is_corrected_despite_eye_motion():
    volume, segmentations = simulate_segmented_volume("CNV")
    expected = segmentations[12]
    corrupted = replace_item(segmentations, 12, remove_ped(expected))
    corrupted[11] = shift_boundaries(corrupted[11], np.linspace(5, 25, 256, dtype=np.float32))
    corrupted[13] = shift_boundaries(corrupted[13], -9)
    results = apply_neighbor_consistency(corrupted, volume)
    assert np.abs(results[12].boundaries.bm - expected.boundaries.bm).mean() < 0.1
    ped_areas = [(item.lesions == SegmentationClass.PED).sum() for item in (results[12], expected)]
    assert ped_areas[0] == pytest.approx(ped_areas[1], rel=0.05)
    assert results[:12] + results[13:] == corrupted[:12] + corrupted[13:]
    assert not (corrupted[12].lesions == SegmentationClass.PED).any()


@pytest.mark.parametrize("height_px", [-12, 12])
def test_apply_neighbor_consistency_bent_bscan_is_unchanged(height_px):
    volume, segmentations = simulate_segmented_volume()
    bend = height_px * np.exp(-(np.linspace(-8, 8, 256, dtype=np.float32) ** 2))
    bent = replace_item(segmentations, 12, shift_boundaries(segmentations[12], bend))
    assert apply_neighbor_consistency(bent, volume) == bent


def test_apply_neighbor_consistency_sparse_or_unordered_volume_is_unchanged():
    volume, segmentations = simulate_segmented_volume("CNV")
    corrupted = replace_item(segmentations, 12, remove_ped(segmentations[12]))
    assert apply_neighbor_consistency(corrupted, set_spacing(volume, 500)) == corrupted
    unordered = replace(volume, scan_lines=None, slice_um=50)
    assert apply_neighbor_consistency(corrupted, unordered) == corrupted


@pytest.mark.parametrize("lesion", [SegmentationClass.IRF, SegmentationClass.SRF])
@pytest.mark.parametrize(
    ("slice_um", "size", "bscan_indices", "is_removed"),
    [(50, 3, [5], True), (125, 3, [5], False), (50, 12, [5], False), (50, 3, [5, 6], False)],
    ids=["isolated", "sparse raster", "large", "confirmed"],
)
def test_apply_neighbor_consistency_removes_only_isolated_specks(
    lesion, slice_um, size, bscan_indices, is_removed
):
    volume, segmentations = simulate_segmented_volume()
    painted = list(segmentations)
    for index in bscan_indices:
        painted[index] = paint_lesion(painted[index], lesion, size)
    results = apply_neighbor_consistency(painted, set_spacing(volume, slice_um))
    assert results[5].lesions.any() != is_removed


def test_apply_neighbor_consistency_unsegmented_neighbor_keeps_speck():
    volume, segmentations = simulate_segmented_volume()
    painted = list(segmentations)
    painted[5] = paint_lesion(painted[5], SegmentationClass.IRF, 3)
    painted[6] = erase_columns(painted[6], slice(None))
    assert apply_neighbor_consistency(painted, set_spacing(volume, 50)) == painted
