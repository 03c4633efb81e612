import numpy as np
import pytest

from octviewer.measurement.thickness import compute_thickness_um
from octviewer.segmentation.boundaries import LayerBoundaries, VolumeBoundaries
from octviewer.segmentation.edits import apply_boundary_edit


def test_volume_boundaries_stack_keeps_names_and_widths():
    wide = LayerBoundaries({"ILM": np.full(3, 1), "OPL": np.full(3, 4), "BM": np.full(3, 9)})
    volume = VolumeBoundaries.stack([wide, LayerBoundaries.create_empty(2)])
    assert list(volume.rows) == ["ILM", "OPL", "BM"]
    assert [len(bscan["OPL"]) for bscan in volume] == [3, 2]
    thickness_um = compute_thickness_um(volume, 2, upper="OPL")
    np.testing.assert_array_equal(thickness_um, [[10] * 3, [np.nan] * 3])


def test_apply_boundary_edit_interpolates_points_and_blends_into_boundary():
    boundary = np.full(500, 100, np.float32)
    edited = apply_boundary_edit(boundary, [(300.5, 110), (200.5, 108), (250.5, 130)])
    assert edited[[200, 250, 300]].tolist() == pytest.approx([108, 130, 110])
    assert edited.max() == pytest.approx(130)
    assert np.abs(np.diff(edited)).max() < 1.5
    assert (np.delete(edited, np.s_[190:311]) == 100).all()
    assert (boundary == 100).all()


def test_apply_boundary_edit_fills_gap_and_clips_to_image():
    missing = np.full(100, np.nan, np.float32)
    edited = apply_boundary_edit(missing, [(-20, 10), (40, 50)])
    assert edited[:41] == pytest.approx(np.arange(10, 51))
    assert np.isnan(edited[41:]).all()
    assert np.isnan(apply_boundary_edit(missing, [])).all()


def test_apply_boundary_edit_single_point_moves_its_column():
    assert apply_boundary_edit(np.zeros(100, np.float32), [(50, 7)])[50] == 7
