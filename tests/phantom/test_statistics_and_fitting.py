"""Statistics, distances, fitting, and the commands that use them."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import jensenshannon
from scipy.stats import ks_2samp, wasserstein_distance

from octviewer.core.errors import InputError
from octviewer.phantom.fitting import iterate_fit
from octviewer.phantom.image_statistics import (
    compute_distances,
    compute_histogram,
    compute_statistics,
    to_unit_range,
)
from octviewer.phantom.parameters import PARAMETERS, PhantomParameters, replace_parameters
from octviewer.phantom.presets import load_preset
from octviewer.phantom.renderer import Renderer
from tests.support.commands import run_command
from tests.support.writers import SyntheticVolume, write_dicom


def run_json_command(capsys, *arguments):
    assert run_command(*arguments) == 0
    return json.loads(capsys.readouterr().out)


def test_compute_distances_matches_scipy():
    rng = np.random.default_rng(0)
    first, second = (
        to_unit_range(rng.binomial(255, p, 5000).astype(np.uint8)) for p in (0.2, 0.23)
    )
    actual = compute_distances(compute_histogram(first), compute_histogram(second))
    assert actual.ks == pytest.approx(ks_2samp(first, second).statistic)
    assert actual.wasserstein == pytest.approx(wasserstein_distance(first, second), rel=1e-4)
    divergence = jensenshannon(compute_histogram(first), compute_histogram(second), 2) ** 2
    assert actual.jensen_shannon_bits == pytest.approx(divergence)


def test_compute_statistics_masked_exponential_matches_closed_form():
    column = np.exp(-0.01 * np.arange(224, dtype=np.float32))
    image = np.tile(column[:, None], 224)
    image[:, :20] = np.nan
    actual = compute_statistics(image)
    assert (actual.mean, actual.deviation) == pytest.approx((column.mean(), column.std()), rel=1e-4)
    assert actual.speckle_contrast == pytest.approx(column.std() / column.mean(), rel=1e-4)
    assert actual.depth_slope == pytest.approx(-0.01, rel=1e-4)
    assert actual.gradient_energy == pytest.approx(0.01 * column.mean(), rel=0.01)
    assert actual.lag_one_correlation == pytest.approx(1)
    assert compute_statistics(
        np.float32(np.indices((224, 224))[1] % 2)
    ).entropy_bits == pytest.approx(1)


def test_fit_simulated_scan_recovers_parameters(tmp_path, capsys):
    expected = {
        "noise.snr_db": (23, 1),
        "noise.frames": (4, 0.6),
        "display.white_db": (10, 0.8),
        "optics.axial_fwhm_um": (11, 0.6),
        "pose.depth_um": (780, 6),
        "pose.tilt_deg": (3, 0.2),
    }
    eye = replace_parameters(
        PhantomParameters(), {key: value for key, (value, _) in expected.items()} | {"take": 1}
    )
    Image.fromarray(Renderer().render_image(eye)).save(tmp_path / "scan.png")
    fixed = "--set", "curve=fourth-root", "--set", "vignetting_db=1.5"
    report = run_json_command(
        capsys, "fit", tmp_path / "scan.png", "--out", tmp_path / "fit.toml", *fixed
    )
    fitted = load_preset(tmp_path / "fit.toml")
    for key, (value, tolerance) in expected.items():
        assert PARAMETERS[key].get_value(fitted) == pytest.approx(value, abs=tolerance), key
    assert fitted.optics.vignetting_db == 1.5
    assert report["after"]["ks"] < 0.03 < report["before"]["ks"]


def test_fit_file_with_spacing_uses_it(tmp_path, capsys):
    small = {"scan.rows": 124, "scan.columns": 128, "scan.axial_um": 12, "scan.width_mm": 9}
    image = Renderer().render_image(replace_parameters(PhantomParameters(), small))
    write_dicom(
        tmp_path / "scan",
        SyntheticVolume(image[None], image, axial_um=12, lateral_um=9000 / 128),
    )
    arguments = "fit", tmp_path / "scan", "--pathology", "mh", "--out", tmp_path / "fit.toml"
    assert run_json_command(capsys, *arguments)["pathology"] == "MH"
    scan = load_preset(tmp_path / "fit.toml").scan
    assert (scan.axial_um, scan.lateral_um) == pytest.approx((12, 9000 / 128), rel=1e-3)


def test_iterate_fit_blank_image_raises():
    with pytest.raises(InputError, match="blank"):
        next(iterate_fit(PhantomParameters(), np.zeros((100, 100), np.float32)))


def test_compare_corrupt_file_is_skipped(tmp_path, capsys):
    eyes = "--count", "2", "--seed", "3"
    (tmp_path / "broken.png").touch()
    assert run_command("compare", tmp_path) == 1
    assert "empty file" in capsys.readouterr().err
    run_command("simulate", "--out", tmp_path, *eyes)
    capsys.readouterr()
    report = run_json_command(capsys, "compare", tmp_path, "--keep-margins", *eyes)
    assert (report["ks"], report["real"]["scans"]) == (pytest.approx(0, abs=1e-9), 2)
    assert run_json_command(capsys, "compare", tmp_path, "--preset", "paper", *eyes)["ks"] > 0.2


def test_sweep_default_grid_matches_paper(tmp_path):
    csv_path = tmp_path / "grid.csv"
    assert run_command("sweep", "--preset", "paper", "--count", "2", "--out", csv_path) == 0
    rows = list(csv.DictReader(csv_path.read_text().splitlines()))
    assert [row["noise.snr_db"] for row in rows] == ["25.0", "32.0", "40.0"] * 3
    gradients = np.reshape([float(row["gradient_energy"]) for row in rows], (3, 3))
    assert (np.diff(gradients, axis=0) > 0).all()
    assert (np.diff(gradients, axis=1) < 0).all()


def test_fit_real_scan_reduces_distance(real_data, tmp_path, capsys):
    scan = min((real_data / "heyex_xml" / "healthy_right_eye").glob("E9*.tif"))
    report = run_json_command(capsys, "fit", scan, "--out", tmp_path / "fit.toml")
    assert report["after"]["ks"] < 0.5 * report["before"]["ks"]
