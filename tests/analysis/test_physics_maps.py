import tracemalloc

import cv2
import numpy as np
import pytest

from octviewer.analysis import physics_maps
from octviewer.analysis.physics_maps import PhysicsMaps
from octviewer.physics.intensity_model import IntensityModel
from octviewer.preprocessing.crop import find_crop_region
from octviewer.scans.pixels import build_bscan
from tests.support.fake_engine import create_fake_segmenter
from tests.support.synthetic_images import HEIGHT, draw_scanner_export


def compute_maps(image):
    crop = find_crop_region(image)
    [segmentation] = create_fake_segmenter().segment([(image, crop)])
    return PhysicsMaps(build_bscan(image), crop, IntensityModel(), segmentation)


def test_attenuation_burned_in_icon_leaves_retina_above_unchanged(synthetic_bscans):
    image = synthetic_bscans["healthy"]
    marked = cv2.rectangle(image.copy(), (30, 440), (90, 480), 255)
    retina = np.s_[180:260, 28:92]
    expected = np.nanmean(compute_maps(image).attenuation[retina])
    assert np.nanmean(compute_maps(marked).attenuation[retina]) == pytest.approx(expected, rel=0.02)


def test_attenuation_inverted_export_matches_plain_image(synthetic_bscans):
    image = synthetic_bscans["healthy"]
    exported = compute_maps(draw_scanner_export(~image)).attenuation
    expected = compute_maps(image).attenuation
    np.testing.assert_allclose(exported[:HEIGHT, HEIGHT:], expected, atol=1e-4)
    assert np.isnan(exported[:, :HEIGHT]).all()


def test_attenuation_tiled_matches_untiled(synthetic_bscans, monkeypatch):
    untiled = compute_maps(synthetic_bscans["oedema"]).pixel_attenuation
    monkeypatch.setattr(physics_maps, "MAX_UNTILED_PIXELS", 0)
    monkeypatch.setattr(physics_maps, "_TILE_PIXELS", 200**2)
    tiled = compute_maps(synthetic_bscans["oedema"]).pixel_attenuation
    np.testing.assert_allclose(tiled, untiled, atol=1e-5)


def test_physics_maps_large_image_uses_bounded_memory(synthetic_bscans, monkeypatch):
    monkeypatch.setattr(physics_maps, "_TILE_PIXELS", 512**2)
    image = cv2.resize(synthetic_bscans["healthy"], (2600, 1700))
    tracemalloc.start()
    try:
        maps = compute_maps(image)
        shapes = {maps.speckle.shape, maps.attenuation.shape}
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert shapes == {image.shape}
    assert peak_bytes < 35 * image.size
