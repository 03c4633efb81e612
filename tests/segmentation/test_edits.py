import msgspec
import numpy as np
import pytest

from octviewer.presentation.formatting import format_edits
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.classes import BOUNDARY_CLASSES, UNKNOWN, SegmentationClass
from octviewer.segmentation.edits import BoundaryEdit, BrushStroke, apply_edit, apply_edits
from octviewer.segmentation.interpolation import find_outdated_edits, interpolate_edits
from octviewer.segmentation.result import BScanSegmentation

SHAPE = 120, 200
FLAT_ROWS = dict(zip(BOUNDARY_CLASSES, (20, 25, 35, 40, 45, 60, 65, 65, 70, 70), strict=True))


def create_flat_retina(shift=0):
    rows = {name: np.full(SHAPE[1], row + shift, np.float32) for name, row in FLAT_ROWS.items()}
    return BScanSegmentation(LayerBoundaries(rows), np.zeros(SHAPE, np.uint8))


def create_level_edit(target, row, bscan_index=0):
    return BoundaryEdit(bscan_index, target, ((80.5, row), (119.5, row)))


def get_mask(segmentation, name):
    return segmentation.lesions == SegmentationClass[name]


def test_brush_single_point_paints_centered_disc_on_copy():
    original = create_flat_retina()
    mask = get_mask(apply_edit(original, BrushStroke(0, "IRF", ((100.5, 40.5),), 10)), "IRF")
    assert mask.sum() == pytest.approx(np.pi * 10**2, rel=0.12)
    assert np.argwhere(mask).mean(axis=0) == pytest.approx([40, 100], abs=0.3)
    assert not original.lesions.any()


def test_eraser_over_two_classes_removes_only_its_target():
    edits = [
        BrushStroke(0, "IRF", ((50, 40),), 5),
        BrushStroke(0, "SRF", ((70, 40),), 5),
        BrushStroke(0, "IRF", ((-1e12, 40), (90, 40)), 9, erase=True),
    ]
    [edited] = apply_edits([create_flat_retina()], edits)
    assert set(np.unique(edited.lesions)) == {0, SegmentationClass.SRF}


def test_apply_edits_reuses_results_and_drops_undone_edit():
    originals = [create_flat_retina(), create_flat_retina()]
    edits = [BrushStroke(1, "IRF", ((50, 40),), 5), BrushStroke(1, "SRF", ((70, 40),), 5)]
    edited = apply_edits(originals, edits)
    assert edited[0] is originals[0]
    assert apply_edits(originals, edits)[1] is edited[1]
    assert not get_mask(apply_edits(originals, edits[:1])[1], "SRF").any()


@pytest.mark.parametrize("target", BOUNDARY_CLASSES)
@pytest.mark.parametrize("row", [5, 50, 110])
def test_boundary_edit_across_others_keeps_depth_order(target, row):
    boundaries = apply_edit(create_flat_retina(), create_level_edit(target, row)).boundaries
    assert boundaries[target][100] == row
    assert (np.diff(list(boundaries.rows.values()), axis=0) >= 0).all()


@pytest.mark.parametrize(
    ("target", "row", "lesion", "expected_height"),
    [("BM", 90, "PED", 20), ("BM", 73, "PED", 0), ("OS_TIPS", 55, "SRF", 10)],
)
def test_boundary_edit_opens_lesion_only_if_tall(target, row, lesion, expected_height):
    edited = apply_edit(create_flat_retina(), create_level_edit(target, row))
    assert get_mask(edited, lesion)[:, 100].sum() == expected_height


def test_boundary_edit_closing_space_removes_lesion_and_keeps_painted_one_elsewhere():
    edits = [
        BrushStroke(0, "PED", ((20, 60),), 4),
        create_level_edit("BM", 90),
        create_level_edit("RPE_BOTTOM", 90),
    ]
    [edited] = apply_edits([create_flat_retina()], edits)
    assert not get_mask(edited, "PED")[:, 80:120].any()
    assert get_mask(edited, "PED")[60, 20]


def test_boundary_edit_on_unsegmented_bscan_gives_thickness_but_no_classes():
    edits = [create_level_edit("ILM", 20), create_level_edit("BM", 70)]
    [edited] = apply_edits([BScanSegmentation.create_empty(SHAPE)], edits)
    assert (edited.boundaries.bm - edited.boundaries.ilm)[100] == 50
    assert (edited.to_class_map() == UNKNOWN).all()


def test_boundary_edit_decodes_format_1_name_and_rejects_unknown_name():
    stored = '{"slice": 2, "surface": "bruch", "points": [[1, 2]]}'
    assert msgspec.json.decode(stored, type=BoundaryEdit) == BoundaryEdit(2, "BM", ((1, 2),))
    with pytest.raises(msgspec.DecodeError):
        msgspec.json.decode(stored.replace("bruch", "sclera"), type=BoundaryEdit)


def test_interpolate_mask_blends_radius_and_follows_axial_shift():
    originals = [create_flat_retina(shift) for shift in (0, 15, 0)]
    edits = [
        BrushStroke(0, "IRF", ((100.5, 40.5),), 4),
        BrushStroke(1, "SRF", ((20, 40),), 4),
        BrushStroke(2, "IRF", ((100.5, 40.5),), 12),
    ]
    originals[1].lesions[30, 180] = SegmentationClass.IRF
    [interpolated] = interpolate_edits(originals, edits, "IRF")
    mask = get_mask(apply_edits(originals, [*edits, interpolated])[1], "IRF")
    assert mask[30, 180], "outside the edited A-scans"
    assert mask[:, :150].sum() == pytest.approx(np.pi * 8**2, rel=0.2)
    assert np.argwhere(mask[:, :150]).mean(axis=0) == pytest.approx([55, 100], abs=0.5)
    assert interpolate_edits(originals, [*edits, interpolated], "IRF") == [interpolated]


def test_interpolate_mask_toward_erased_bscan_shrinks_steadily():
    originals = [create_flat_retina() for _ in range(5)]
    edits = [
        BrushStroke(0, "IRF", ((100, 40),), 12),
        BrushStroke(4, "IRF", ((100, 40),), 12, erase=True),
    ]
    edited = apply_edits(originals, edits + interpolate_edits(originals, edits, "IRF"))
    areas = [get_mask(segmentation, "IRF").sum() for segmentation in edited]
    assert (np.diff(areas) < 0).all()


def test_interpolate_again_keeps_retouched_bscan_as_key():
    originals = [create_flat_retina() for _ in range(4)]
    edits = [BrushStroke(index, "IRF", ((100, 40),), 12) for index in (0, 3)]
    edits += interpolate_edits(originals, edits, "IRF")
    edits.append(BrushStroke(1, "IRF", ((112, 40),), 2, erase=True))
    assert [edit.bscan_index for edit in find_outdated_edits(edits, "IRF")] == [2]
    [interpolated] = interpolate_edits(originals, edits, "IRF")
    area = get_mask(apply_edit(originals[2], interpolated), "IRF").sum()
    assert area == pytest.approx(np.pi * 12**2, rel=0.15)


def test_interpolate_boundary_replaces_error_and_follows_axial_shift():
    originals = [create_flat_retina(shift) for shift in (0, 15, 0)]
    originals[1].boundaries.ilm[90:110] = 0
    edits = [create_level_edit("ILM", 10, 0), create_level_edit("ILM", 14, 2)]
    edited = apply_edits(originals, edits + interpolate_edits(originals, edits, "ILM"))
    assert edited[1].boundaries.ilm[100] == pytest.approx(12 + 15, abs=0.1)


def test_format_edits_lists_manual_and_interpolated_bscans():
    edits = [create_level_edit("BM", 80, 0), create_level_edit("BM", 80, 4)]
    edits += interpolate_edits([create_flat_retina() for _ in range(5)], edits, "BM")
    edits.append(BrushStroke(2, "IRF", ((50, 40),), 5))
    assert format_edits(edits) == [
        "BM on B-scans 1, 5 and interpolated on B-scans 2–4",
        "IRF on B-scan 3",
    ]
