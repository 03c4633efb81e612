"""The simulator against closed-form solutions."""

import numpy as np
import pytest
from scipy.integrate import quad

from octviewer.phantom.optics import FWHM_IN_SIGMAS
from octviewer.phantom.parameters import replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.renderer import Renderer, Stage
from octviewer.phantom.section import LAYERS
from octviewer.phantom.speckle import compute_speckle_histogram
from octviewer.phantom.tissue import compute_backscatter_fraction

PAPER = load_preset("paper")
DEVELOPED = replace_parameters(
    PAPER, {"noise.speckle": 1, "rows": 768, "columns": 768, "width_mm": 2.304}
)


def render_stage(phantom, name=Stage.ATTENUATION):
    return Renderer().render_stage(phantom, name)


def get_boundary_rows(phantom):
    return {
        name: rows[0] for name, rows in Renderer().render_ground_truth(phantom).boundaries.items()
    }


def compute_contrast(values):
    return values.std() / values.mean()


def test_paper_preset_matches_table_1():
    thickness = {name: getattr(PAPER.layers, name).thickness_um for name in LAYERS}
    table = {"RNFL": 10, "GCL": 8, "IPL": 35, "INL": 35, "OPL": 12, "ONL": 80, "RPE": 10}
    assert {name: um for name, um in thickness.items() if um} == table
    image = Renderer().render_image(PAPER)
    assert (image.shape, PAPER.scan.axial_um, PAPER.scan.lateral_um) == ((224, 224), 3, 3)


def test_speckle_fully_developed_has_unit_contrast_and_rayleigh_amplitude():
    speckle = Renderer().render_speckle(DEVELOPED)
    assert speckle.mean() == pytest.approx(1, abs=0.03)
    assert compute_contrast(speckle) == pytest.approx(1, abs=0.03)
    assert compute_contrast(np.sqrt(speckle)) == pytest.approx(0.523, abs=0.01)


@pytest.mark.parametrize(("frames", "fraction"), [(4, 1), (25, 1), (1, 0.45), (9, 0.45)])
def test_speckle_frame_averaging_follows_gamma_distribution(frames, fraction):
    phantom = replace_parameters(DEVELOPED, {"frames": frames, "noise.speckle": fraction})
    speckle, edges = Renderer().render_speckle(phantom), np.linspace(0, 4, 21)
    assert compute_contrast(speckle) == pytest.approx(fraction / np.sqrt(frames), rel=0.03)
    fractions = np.histogram(speckle, edges)[0] / speckle.size
    np.testing.assert_allclose(
        fractions, compute_speckle_histogram(edges, phantom.noise), atol=0.015
    )


def test_psf_paper_preset_has_declared_fwhm():
    """Blurring adds the PSF's variance to that of whatever it blurs."""

    def compute_variance(profile):
        positions_um = np.arange(len(profile)) * 3.0
        return np.cov(positions_um, aweights=profile, ddof=0)

    transparent = {f"layers.{name}.mu_s_per_mm": 0 for name in LAYERS}
    transparent |= {"neovascular.mu_a_per_mm": 0, "exudate.mu_s_per_mm": 0, "fluid.mu_s_per_mm": 0}
    spot = replace_parameters(PAPER, transparent | {"pathology": "CNV", "size": 0.1})
    sharp, blurred = render_stage(spot), render_stage(spot, Stage.PSF)
    added = [
        compute_variance(blurred.sum(axis)) - compute_variance(sharp.sum(axis)) for axis in (1, 0)
    ]
    np.testing.assert_allclose(FWHM_IN_SIGMAS * np.sqrt(added), [9, 21], rtol=0.01)


def test_speckle_autocorrelation_matches_psf_width():
    """The intensity's autocorrelation is 2^(−2(d / FWHM)²): a quarter at one FWHM."""
    speckle = Renderer().render_speckle(DEVELOPED)
    for shifted in (np.roll(speckle, 3, 0), np.roll(speckle, 7, 1)):
        assert np.corrcoef(speckle.ravel(), shifted.ravel())[0, 1] == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize(("layer", "lower", "mu"), [("IPL", "INL", 4.23), ("ONL", "RPE", 2.52)])
def test_attenuation_log_slope_equals_coefficient(passes, layer, lower, mu):
    phantom = replace_parameters(PAPER, {"passes": passes})
    boundaries = get_boundary_rows(phantom)
    inside = render_stage(phantom)[int(boundaries[layer]) + 1 : int(boundaries[lower]), 100]
    slope = np.polyfit(np.arange(len(inside)) * 0.003, np.log(inside), 1)[0]
    assert -slope == pytest.approx(passes * mu, rel=0.005)


def test_refraction_higher_index_shifts_deeper_layers():
    denser = replace_parameters(PAPER, {"ONL.index": 1.67})
    rows = 80 * (1.67 - 1.336) / 1.336 / 3
    before, after = get_boundary_rows(PAPER), get_boundary_rows(denser)
    assert after["ONL"] == pytest.approx(before["ONL"], abs=1e-3)
    assert after["RPE"] - before["RPE"] == pytest.approx(rows, rel=1e-3)

    def find_rpe_row(name):
        column = render_stage(denser, name)[:, 0]
        return np.average(np.arange(224), weights=column * (column > 3))

    path_um = 80 * 0.334 + 8 * 0.001 + 35 * 0.002 + 35 * 0.001 + 12 * 0.004 + 5 * 0.064
    shifted = find_rpe_row(Stage.REFRACTION) - find_rpe_row(Stage.REFLECTANCE)
    assert shifted == pytest.approx(path_um / 1.336 / 3, abs=0.2)


@pytest.mark.parametrize("g", [0, 0.8, 0.97])
def test_backscatter_fraction_equals_phase_function_integral(g):
    expected = quad(lambda cosine: (1 - g * g) / 2 / (1 + g * g - 2 * g * cosine) ** 1.5, -1, 0)[0]
    assert compute_backscatter_fraction(np.float64(g)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("key", "value", "layer_gain", "shadow_um_per_mm"),
    [("mu_s_per_mm", 8.4, 2, 35 * 4.2), ("mu_a_per_mm", 4.03, 1, 35 * 4), ("anisotropy", 0, 59, 0)],
)
def test_optical_property_changed_scales_layer_and_shadow(key, value, layer_gain, shadow_um_per_mm):
    boundaries = get_boundary_rows(PAPER)
    rows = [int(boundaries["IPL"]) + 1, int(boundaries["ONL"]) + 5]
    other = render_stage(replace_parameters(PAPER, {f"IPL.{key}": value}))
    layer_ratio, lower = other[rows, 0] / render_stage(PAPER)[rows, 0]
    assert layer_ratio == pytest.approx(layer_gain, rel=0.03)
    assert lower == pytest.approx(np.exp(-shadow_um_per_mm / 1000), rel=0.005)


def test_snr_decay_follows_equation_2():
    phantom = replace_parameters(DEVELOPED, {"noise.speckle": 0})
    renderer, row = Renderer(), int(get_boundary_rows(PAPER)["IPL"]) + 5
    floor = renderer.render_intensity(phantom)[300:].mean()
    gain = (renderer.render_intensity(phantom)[row].mean() - floor) / render_stage(
        phantom, Stage.PSF
    )[row, 0]
    assert 10 * np.log10(gain / floor) == pytest.approx(32 * np.exp(-0.015 * row), abs=0.2)
