import numpy as np
import pytest

from octviewer.physics.attenuation import estimate_attenuation_per_pixel, to_per_mm
from octviewer.physics.intensity import to_linear
from octviewer.physics.intensity_model import DisplayTransform, IntensityModel
from octviewer.physics.speckle import compute_speckle_contrast

AXIAL_UM = 3.87


def simulate_backscatter(mu_per_mm):
    """Each row backscatters a fixed fraction of the light that it attenuates."""
    transmittance = np.exp(-2 * mu_per_mm * AXIAL_UM / 1000)
    column = np.cumprod(transmittance) / transmittance * (1 - transmittance)
    return np.tile(column[:, None], 64).astype(np.float32)


def measure_contrast(intensity):
    return compute_speckle_contrast(intensity, np.ones(intensity.shape, bool), lag=3)


def simulate_speckle(frame_count):
    samples = np.random.default_rng(0).exponential(size=(frame_count, 200, 200))
    return samples.mean(axis=0, dtype=np.float32)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (DisplayTransform.LOG, 0.01),
        (DisplayTransform.HEYEX, 0.0154),
        (DisplayTransform.FOURTH_ROOT, 0.0625),
        (DisplayTransform.LINEAR, 0.5),
    ],
)
def test_to_linear_middle_gray_matches_transform(transform, expected):
    assert to_linear(np.float32([0.5]), IntensityModel(transform))[0] == pytest.approx(
        expected, rel=0.01
    )


@pytest.mark.parametrize("mu", [1.0, 5.0])
def test_attenuation_uniform_medium_is_exact_to_last_row(mu):
    measured = to_per_mm(
        estimate_attenuation_per_pixel(simulate_backscatter(np.full(496, mu))), AXIAL_UM
    )
    np.testing.assert_allclose(measured, mu, rtol=0.01)


def test_attenuation_layers_are_resolved_and_noise_is_nan():
    mu = np.repeat([0.0, 1, 8, 3], [100, 60, 20, 316])
    measured = to_per_mm(
        estimate_attenuation_per_pixel(simulate_backscatter(mu) + 1e-5, floor=1e-5), AXIAL_UM
    )[:, 30]
    np.testing.assert_allclose(measured[:250], mu[:250], rtol=0.02, atol=1e-3)
    assert np.isnan(measured[450:]).all()


def test_attenuation_required_pixels_below_noise_give_lower_bound():
    intensity = simulate_backscatter(np.full(496, 5.0)) + 1e-5
    required = np.ones(intensity.shape, bool)
    assert np.isnan(estimate_attenuation_per_pixel(intensity, 1e-5)[200]).all()
    measured = to_per_mm(estimate_attenuation_per_pixel(intensity, 1e-5, required), AXIAL_UM)
    assert ((measured[200] > 0) & (measured[200] < 5)).all()


@pytest.mark.parametrize("frame_count", [1, 4, 16])
def test_speckle_contrast_falls_with_root_of_frame_count(frame_count):
    assert measure_contrast(simulate_speckle(frame_count)).mean() == pytest.approx(
        frame_count**-0.5, rel=0.1
    )


def test_speckle_contrast_ignores_layer_boundary():
    layers = np.repeat(np.float32([1, 10]), 100)[:, None]
    assert measure_contrast(layers * simulate_speckle(4))[97:103].mean() == pytest.approx(
        0.5, rel=0.15
    )
