import csv
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import octviewer
from octviewer.segmentation.bundle import load_segmentation_bundle
from tests.support.commands import run_command
from tests.support.fake_engine import predict_only_normal, use_fake_engine
from tests.support.synthetic_images import HEIGHT, RPE_ROW, WIDTH, draw_fundus, draw_scanner_export
from tests.support.writers import write_vol


@pytest.fixture
def analyze(tmp_path, monkeypatch):
    """Run the command, and return the rows of eyes.csv."""
    use_fake_engine(monkeypatch)

    def run_analyze(*arguments):
        assert run_command("analyze", *arguments, "--out", tmp_path / "out") == 0
        return list(csv.DictReader((tmp_path / "out/eyes.csv").read_text("utf-8").splitlines()))

    return run_analyze


@pytest.fixture
def missed_oedema(scan_directory, monkeypatch):
    """A B-scan with cysts, which the classifier calls NORMAL."""
    predict_only_normal(monkeypatch)
    return scan_directory / "oedema.png"


def test_analyze_maps_segmentation_writes_masks_in_image_coordinates(
    analyze, tmp_path, synthetic_bscans
):
    image = synthetic_bscans["oedema"]
    frames = [Image.fromarray(draw_fundus(HEIGHT)).resize((WIDTH, HEIGHT)), Image.fromarray(image)]
    frames[0].save(tmp_path / "a.tif", save_all=True, append_images=frames[1:])
    Image.fromarray(draw_scanner_export(~image)).save(tmp_path / "b.png", compress_level=1)
    analyze(tmp_path / "a.tif", tmp_path / "b.png", "--maps", "segmentation")
    with h5py.File(tmp_path / "out/maps.h5") as maps:
        assert list(maps) == ["1", "2"]  # row 0 is the fundus image
        assert set(maps["1"]) == {"segmentation", "boundaries"}
        names = list(maps.attrs["segmentation_classes"])
        plain, exported = maps["1/segmentation"][:], maps["2/segmentation"][:]
        bm = maps["2/boundaries/BM"][:]
    assert {"IRF", "SRF", "PED", "SHRM"} < set(names)
    assert (plain.dtype, plain.shape) == (np.uint8, image.shape)
    assert np.median(image[plain == names.index("IRF")]) < 40
    assert exported.shape == (HEIGHT + 100, HEIGHT + WIDTH)
    assert np.mean(exported[:HEIGHT, HEIGHT:] == plain) > 0.99
    assert np.isnan(bm[:HEIGHT]).all()
    assert bm[HEIGHT + WIDTH // 2] == pytest.approx(RPE_ROW, abs=3)


def test_analyze_maps_all_masks_vitreous_and_gives_layer_means(analyze, tmp_path, scan_directory):
    analyze(scan_directory / "healthy.png", "--maps", "all")
    with h5py.File(tmp_path / "out/maps.h5") as maps:
        is_vitreous = maps["0/segmentation"][:] == 0
        for name in ("speckle", "attenuation"):
            assert not maps["0"][name][:][is_vitreous].any()
        means = maps["0/attenuation"].attrs
        assert means["mean_RPE"] > means["mean_ONL"] > 0


def test_analyze_normal_prediction_with_fluid_is_not_listed_as_normal(
    analyze, missed_oedema, capsys
):
    [eye] = analyze(missed_oedema)
    assert eye["label"] not in ("NORMAL", "DRUSEN")
    assert eye["status"] == "unsure"
    assert eye["message"] == "fluid (IRF), although the classifier predicts NORMAL"
    assert int(eye["IRF_area_px"]) > 0
    assert "Volumes with clear fluid: 1" in capsys.readouterr().out


def test_analyze_results_csv_flags_only_bscans_with_fluid(analyze, missed_oedema, tmp_path):
    analyze(missed_oedema, missed_oedema.with_stem("healthy"))
    rows = csv.DictReader((tmp_path / "out/results.csv").read_text("utf-8").splitlines())
    messages = {Path(row["path"]).stem: row["message"] for row in rows}
    assert messages == {"oedema": "fluid (IRF)", "healthy": ""}


def test_eyes_csv_measure_and_api_give_equal_values(analyze, visits, tmp_path, capsys):
    path = write_vol(tmp_path / "a.vol", visits[0])
    [volume] = octviewer.open_volumes(path)
    expected = (
        octviewer.analyze_volume(volume, octviewer.load_model()).measurements.to_summary().to_dict()
    )
    assert run_command("measure", path) == 0
    measured = json.loads(capsys.readouterr().out)
    for key in ("center_mm", "etdrs_um", "macular_volume_mm3", "layers_um", "fluid_nl"):
        assert measured[key] == expected[key]
    for _ in ("computed", "cached"):
        [eye] = analyze(path)
        assert float(eye["C0_um"]) == expected["etdrs_um"]["C0"]
        assert float(eye["IRF_nl"]) == expected["fluid_nl"]["IRF"]["total"]


def test_analyze_no_segmentation_only_classifies(analyze, missed_oedema):
    [eye] = analyze(missed_oedema, "--no-segmentation")
    assert (eye["label"], eye["IRF_area_px"]) == ("NORMAL", "")


def test_analyze_segmentation_model_uses_its_thresholds(analyze, missed_oedema, tmp_path):
    directory = shutil.copytree(load_segmentation_bundle().directory, tmp_path / "bundle")
    card = json.loads((directory / "card.json").read_text("utf-8"))
    card["thresholds"]["clear_irf_fraction"] = 1
    (directory / "card.json").write_text(json.dumps(card))
    [eye] = analyze(missed_oedema, "--segmentation-model", directory)
    assert eye["label"] == "NORMAL"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--maps", "all", "--no-segmentation"], "--maps all needs the segmentation"),
        (["--segmentation-model", "psf"], "is a classification model, not a segmentation model"),
    ],
)
def test_analyze_invalid_segmentation_options_fail_in_one_line(
    scan_directory, tmp_path, capsys, options, expected
):
    assert run_command("analyze", scan_directory, "--out", tmp_path / "out", *options) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert expected in line
