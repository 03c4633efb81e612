"""The Review workspace's physics maps against the phantom's ground truth."""

import numpy as np
import pytest

from octviewer.phantom.parameters import replace_parameters
from octviewer.phantom.presets import load_preset
from tests.phantom.measurements import (
    compute_physics_maps,
    measure_attenuation_ratios,
    measure_speckle_ratios,
)

CALIBRATION = load_preset("calibration")
CASES = [{}, {"frames": 16, "tilt_deg": 20}, {"frames": 4, "lateral_fwhm_um": 45}]


@pytest.mark.parametrize("values", CASES)
def test_attenuation_map_thick_layers_within_10_percent(values):
    ratios = measure_attenuation_ratios(replace_parameters(CALIBRATION, values))
    assert len(ratios) == 8
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.1)


@pytest.mark.parametrize("values", CASES)
def test_speckle_map_layers_and_boundaries_within_10_percent(values):
    ratios = measure_speckle_ratios(replace_parameters(CALIBRATION, values))
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.1)


def test_speckle_map_partly_developed_speckle_matches_fraction():
    ratios = measure_speckle_ratios(
        replace_parameters(CALIBRATION, {"noise.speckle": 0.45, "snr_db": 40})
    )
    del ratios["edges"]  # the vitreous has only the detector's noise, whose contrast is 1
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.1)


def test_pixel_attenuation_below_penetration_depth_is_masked():
    maps, ground_truth = compute_physics_maps(CALIBRATION)
    sclera = ground_truth.boundaries["sclera"]
    assert np.isnan(maps.pixel_attenuation[int(sclera.max()) + 50 :]).all()
    assert np.isfinite(maps.pixel_attenuation[: int(sclera.min())]).mean() > 0.99


@pytest.mark.parametrize("name", ["speckle", "attenuation"])
def test_physics_map_oedema_covers_retina_and_not_vitreous(name):
    phantom = replace_parameters(load_preset(), {"pathology": "DME"})
    maps, ground_truth = compute_physics_maps(phantom)
    is_measured = np.isfinite(getattr(maps, name))
    rows = np.arange(len(is_measured))[:, None] + 0.5
    ilm, bm = ground_truth.boundaries["RNFL"], ground_truth.boundaries["choroid"]
    assert not is_measured[rows < ilm - 0.01].any()
    assert is_measured[(rows > ilm) & (rows < bm)].mean() > 0.995


def test_compute_layer_means_calibration_matches_ground_truth():
    maps, _ = compute_physics_maps(CALIBRATION)
    means = maps.compute_layer_means(maps.attenuation)
    expected = {"RNFL": 4, "GCL_IPL": 2, "INL": 1, "OPL": 3, "ONL": 0.6, "RPE": 12}
    assert {name: means[name] for name in expected} == pytest.approx(expected, rel=0.15)
    assert "VITREOUS" not in means
