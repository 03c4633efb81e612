import numpy as np
import pytest
from PIL import Image

from octviewer.core.errors import InputError
from octviewer.phantom.api import fit_phantom, simulate
from octviewer.phantom.presets import load_preset
from octviewer.scans.loading import open_volume
from tests.support.commands import run_command

SMALL = {"rows": 124, "columns": 128, "axial_um": 15.48}
RELEASED_MASK_AREAS = {
    "DRUSEN": 1173,
    "CNV": 4857,
    "AMD": 2191,
    "DME": 9136,
    "DR": 292,
    "CSR": 11754,
    "MH": 8573,
    "OTHER": 1033,
}
RELEASED_PIXELS = [32, 33, 36, 27, 0, 25, 38, 0]


def test_simulate_with_seed_matches_command(tmp_path):
    options = "--pathology", "DME", "--seed", "3", "--set", "snr_db=25"
    assert run_command("simulate", *options, "--out", tmp_path) == 0
    (path,) = tmp_path.glob("*.png")
    simulation = simulate(pathology="dme", seed=3, overrides={"snr_db": 25})
    np.testing.assert_array_equal(simulation.image, Image.open(path), strict=True)
    assert simulation.parameters.noise.snr_db == 25
    assert simulation.ground_truth.masks["intraretinal_fluid"].any()
    np.testing.assert_array_equal(simulate(preset=simulation.parameters).image, simulation.image)


def test_simulate_without_seed_renders_preset_unchanged():
    assert simulate(preset="paper").parameters == load_preset("paper")


def test_simulate_seeded_geometry_matches_release_0_3_0():
    """Renaming a random stream or a parameter key would change every user's simulated data."""
    areas = {}
    for pathology in ("DRUSEN", "CNV", "AMD", "DME", "DR", "CSR", "MH", "OTHER"):
        simulation = simulate(pathology, seed=1)
        areas[pathology] = simulation.ground_truth.masks["any"].sum()
    assert areas == pytest.approx(RELEASED_MASK_AREAS, abs=2)
    assert simulation.image[100, :8] == pytest.approx(RELEASED_PIXELS, abs=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pathology": "glaucoma"}, "choose from NORMAL"),
        ({"seed": -1}, "seed is -1"),
        ({"preset": "topcon"}, "no preset topcon"),
        ({"overrides": {"snr": 3}}, "did you mean noise.snr_db"),
    ],
)
def test_simulate_invalid_argument_raises(arguments, message):
    with pytest.raises(InputError, match=message):
        simulate(**arguments)


def test_fit_phantom_image_or_volume_recovers_parameters(tmp_path):
    image = simulate(overrides=SMALL | {"white_db": 9, "take": 1}).image
    Image.fromarray(image).save(tmp_path / "scan.png")
    overrides = {"curve": "fourth-root", "frames": 9}
    fitted = fit_phantom(image, overrides=overrides).phantom
    assert fitted.display.white_db == pytest.approx(9, abs=1.5)
    assert fitted.noise.frames == 9
    assert fit_phantom(open_volume(tmp_path / "scan.png"), overrides=overrides).phantom == fitted


def test_fit_phantom_invalid_scan_raises(tmp_path):
    Image.new("L", (64, 64)).save(tmp_path / "scan.png")
    with pytest.raises(InputError, match="bscan_index is 1"):
        fit_phantom(open_volume(tmp_path / "scan.png"), bscan_index=1)
    with pytest.raises(InputError, match="expected a 2-D image"):
        fit_phantom(np.zeros((3, 64, 64), np.uint8))
