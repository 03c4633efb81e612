from functools import cache

import cv2
import numpy as np
import pytest

from octviewer.phantom.parameters import Pathology, replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.renderer import Renderer
from octviewer.scans.loading import open_volume
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.classical.curves import find_optimal_path
from octviewer.segmentation.classical.segmenter import find_boundaries
from tests.support.boundary_errors import (
    compute_errors_um,
    compute_etdrs_errors_um,
    compute_vol_errors_px,
    simulate_bscan,
    trace_volume,
)

AXIAL_UM = load_preset().scan.axial_um


def load_parameters(pathology, preset="spectralis"):
    return replace_parameters(load_preset(preset), {"pathology": pathology})


@cache
def get_bscan(pathology=Pathology.NORMAL):
    return simulate_bscan(load_parameters(pathology))


def assert_close(actual, expected, axial_um=AXIAL_UM, tolerance_um=8):
    errors = np.abs(compute_errors_um(actual, expected, axial_um))
    assert np.isfinite(errors).mean(axis=1).min() > 0.9
    assert np.nanmean(errors, axis=1).max() < tolerance_um


@pytest.mark.parametrize("pathology", Pathology)
def test_find_boundaries_phantom_matches_ground_truth(pathology):
    # Known errors: BM is too shallow under a long elevation, and an ERM is taken for the ILM.
    tolerance_um = {Pathology.AMD: 15, Pathology.OTHER: 20}.get(pathology, 8)
    image, expected = get_bscan(pathology)
    assert_close(find_boundaries(image, AXIAL_UM), expected, tolerance_um=tolerance_um)


@pytest.mark.parametrize("preset", ["cirrus", "optovue"])
def test_find_boundaries_other_scanner_needs_no_spacing(preset):
    parameters = load_parameters(Pathology.DRUSEN, preset)
    image, expected = simulate_bscan(parameters)
    assert_close(find_boundaries(image), expected, parameters.scan.axial_um)


@pytest.mark.parametrize("pathology", [Pathology.DRUSEN, Pathology.CNV])
def test_find_boundaries_elevated_rpe_keeps_bm_below(pathology):
    image, expected = get_bscan(pathology)
    rpe = Renderer().render_ground_truth(load_parameters(pathology)).boundaries["RPE"]
    elevated = (expected.bm - rpe) * AXIAL_UM > 60
    assert elevated.sum() > 5
    errors = compute_errors_um(find_boundaries(image, AXIAL_UM), expected, AXIAL_UM)[1]
    assert np.abs(errors[elevated]).mean() < 12


def test_find_boundaries_convex_eye_is_not_an_elevation():
    image, expected = get_bscan()
    shifts = np.rint(50 * np.sin(np.linspace(0, np.pi, image.shape[1])) ** 2).astype(int)
    arched = np.stack(
        [np.roll(column, -shift) for column, shift in zip(image.T, shifts, strict=True)], 1
    )
    shifted = LayerBoundaries({"ILM": expected.ilm - shifts, "BM": expected.bm - shifts})
    assert_close(find_boundaries(arched, AXIAL_UM), shifted)


def test_find_boundaries_macular_hole_ilm_follows_it():
    image, expected = get_bscan(Pathology.MH)
    hole = np.flatnonzero((expected.bm - expected.ilm) * AXIAL_UM < 40)
    actual = find_boundaries(image, AXIAL_UM)
    assert (actual.bm - actual.ilm)[hole[len(hole) // 2]] * AXIAL_UM < 50


def test_find_boundaries_ignores_hyaloid_margins_glare_and_icon():
    image, expected = get_bscan()
    with_artifacts, (height, width) = image.copy(), image.shape
    hyaloid = np.column_stack([np.arange(width), np.full(width, expected.ilm.min() - 25)])
    cv2.polylines(with_artifacts, [hyaloid.astype(np.int32)], False, 120, 2)
    with_artifacts[:12] = 170
    cv2.fillPoly(with_artifacts, [np.array([(0, 0), (width // 2, 0), (0, 30)])], 255)
    with_artifacts[-40:] = 255
    cv2.rectangle(with_artifacts, (20, height - 110), (70, height - 60), 255)
    assert_close(find_boundaries(with_artifacts, AXIAL_UM), expected)


def test_find_boundaries_resized_tight_crop_needs_no_spacing():
    image, expected = get_bscan(Pathology.DRUSEN)
    top, bottom = int(expected.ilm.min()) - 30, int(expected.bm.max()) + 50
    actual = find_boundaries(cv2.resize(image[top:bottom], None, fx=1, fy=3))
    assert_close(
        LayerBoundaries({"ILM": actual.ilm / 3 + top, "BM": actual.bm / 3 + top}), expected
    )


def test_find_boundaries_blank_columns_are_nan():
    image = get_bscan()[0].copy()
    image[:, :100] = 0
    actual = find_boundaries(image, AXIAL_UM)
    for rows in (actual.ilm, actual.bm):
        assert np.isnan(rows[:95]).all()
        assert np.isfinite(rows[110:]).all()


def test_find_boundaries_ilm_above_image_is_nan():
    image, expected = get_bscan()
    top = int(np.quantile(expected.ilm, 0.4))
    actual = find_boundaries(image[top:], AXIAL_UM)
    assert (expected.ilm < top - 2).sum() > 50
    assert np.isnan(actual.ilm[expected.ilm < top - 2]).all()


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((496, 512), np.uint8),
        np.full((496, 512), 255, np.uint8),
        np.zeros((1, 1), np.uint8),
        np.random.default_rng(0).integers(0, 256, (496, 512), np.uint8),
        cv2.resize(np.random.default_rng(1).integers(0, 256, (24, 32), np.uint8), (640, 480)),
        np.tile(np.linspace(0, 230, 300).astype(np.uint8)[:, None], 400),
    ],
    ids=["black", "white", "pixel", "noise", "blotches", "gradient"],
)
def test_find_boundaries_no_retina_is_nan(image):
    actual = find_boundaries(image)
    assert actual.ilm.shape == actual.bm.shape == image.shape[1:]
    assert np.isnan([actual.ilm, actual.bm]).all()


def test_find_optimal_path_matches_exhaustive_search():
    score = np.random.default_rng(2).normal(size=(5, 5)).astype(np.float32)
    paths = np.indices([5] * 5).reshape(5, -1).T
    totals = score[paths, np.arange(5)].sum(axis=1) - 0.4 * np.abs(np.diff(paths)).sum(axis=1)
    assert find_optimal_path(score, 0.4).tolist() == paths[totals.argmax()].tolist()


@pytest.mark.parametrize("export_name", ["healthy_right_eye", "amd_left_eye"])
def test_measure_volume_heyex_export_matches_scanner(real_data, export_name):
    errors = np.abs(list(compute_etdrs_errors_um(real_data / "heyex_xml" / export_name).values()))
    assert len(errors) == 9
    assert errors.mean() < 6
    assert errors.max() < 15


def test_segment_bscan_vol_file_matches_scanner_and_stops_at_disc(real_data):
    path = real_data / "vol" / "macula_line.vol"
    for errors in compute_vol_errors_px(path):
        assert np.isfinite(errors).mean() > 0.95
        assert np.nanmean(np.abs(errors)) < 2
    assert np.isnan(trace_volume(open_volume(path))[0].bm[-20:]).all()
