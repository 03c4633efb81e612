import h5py
import numpy as np
import pytest
from PIL import Image

from octviewer.phantom.export import export_dataset
from octviewer.phantom.presets import load_preset, parse_preset
from octviewer.phantom.renderer import Renderer
from octviewer.scans.loading import open_volume
from tests.support.commands import read_directory, run_command, run_python
from trainer.data.manifest import read_manifest


def simulate(output_directory, *options):
    return run_command("simulate", "--preset", "paper", "--out", output_directory, *options)


def test_simulate_repeated_extends_dataset_with_ground_truth(tmp_path):
    first = "--pathology", "dme", "CNV", "--count", "2", "--seed", "1"
    for options in (first, first, (*first, "--set", "snr_db=20"), ("--pathology", "NORMAL")):
        assert simulate(tmp_path, *options) == 0
    examples = read_manifest(tmp_path / "labels.csv")
    assert [example.label for example in examples] == ["DME", "DME", "CNV", "CNV"] * 2 + ["NORMAL"]
    assert len({example.patient for example in examples}) == 5
    assert len({example.path.read_bytes() for example in examples}) == len(
        list(tmp_path.glob("*.png"))
    )
    with h5py.File(tmp_path / "truth.h5") as ground_truth_file:
        assert (ground_truth_file.attrs["format_version"], len(ground_truth_file)) == (1, 9)
        for example in examples:
            stored = ground_truth_file[example.path.stem]
            renderer = Renderer()
            eye = parse_preset(stored.attrs["parameters"])
            expected = renderer.render_ground_truth(eye)
            np.testing.assert_array_equal(Image.open(example.path), renderer.render_image(eye))
            np.testing.assert_array_equal(stored["masks/any"], expected.masks["any"])
            np.testing.assert_array_equal(stored["attenuation"], expected.attenuation_per_mm)
            names = list(stored["surfaces"].attrs["names"])
            assert (stored["surfaces"][names.index("RPE")] == expected.boundaries["RPE"]).all()


def test_simulate_volume_has_ground_truth_per_bscan(tmp_path):
    assert simulate(tmp_path, "--as-is", "--set", "pathology=CSR", "--slices", "5") == 0
    (path,) = tmp_path.glob("*.tif")
    assert open_volume(path).bscan_count == 5
    with h5py.File(tmp_path / "truth.h5") as ground_truth_file:
        volume = ground_truth_file[path.stem]["volume"]
        fluid = [volume[f"{index}/masks/fluid"][()].sum() for index in range(5)]
        assert fluid[0] == 0 < fluid[1] < fluid[2]
        assert volume["fundus"].shape == (256, 256)


def test_export_dataset_cancelled_changes_nothing_and_excludes_second_writer(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("octviewer.core.output.LOCK_TIMEOUT_S", 0)
    simulate(tmp_path)
    before = read_directory(tmp_path)
    steps = export_dataset([load_preset("paper")] * 2, tmp_path, "paper")
    next(steps)
    assert simulate(tmp_path) == 1
    assert "another process" in capsys.readouterr().err
    steps.close()
    assert read_directory(tmp_path) == before


@pytest.mark.parametrize("names", [["labels.csv"], ["truth.h5"], ["labels.csv", "truth.h5"]])
def test_simulate_foreign_index_file_is_preserved(tmp_path, capsys, names):
    for name in names:
        (tmp_path / name).write_text("file,label\nforeign.png,CNV\n")
    before = read_directory(tmp_path)
    assert simulate(tmp_path) == 1
    assert "choose another" in capsys.readouterr().err
    assert read_directory(tmp_path) == before


def test_simulate_value_out_of_range_reports_range_and_writes_nothing(tmp_path, capsys):
    assert simulate(tmp_path / "out", "--set", "severity=3") == 1
    expected = "octviewer: lesion.severity is 3: the allowed range is 0 to 1\n"
    assert capsys.readouterr().err == expected
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("extension", ["png", "tif"])
def test_simulate_foreign_image_is_preserved(tmp_path, capsys, extension):
    for _ in range(2):
        assert simulate(tmp_path, "--slices", "2") == 0
    (path,) = tmp_path.glob(f"*.{extension}")
    Image.new("L", (8, 8)).save(path)
    before = read_directory(tmp_path)
    assert simulate(tmp_path, "--slices", "2") == 1
    assert "is not a simulated image" in capsys.readouterr().err
    assert read_directory(tmp_path) == before


def test_simulate_after_killed_process_succeeds_and_cleans_up(tmp_path):
    script = """
import os, pathlib, sys
from octviewer.phantom.export import export_dataset
from octviewer.phantom.presets import load_preset
for _ in export_dataset([load_preset("paper")], pathlib.Path(sys.argv[1]), "paper"):
    os._exit(9)
"""
    assert run_python(script, tmp_path).returncode == 9
    assert any(tmp_path.iterdir())
    assert simulate(tmp_path) == 0
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".csv", ".h5", ".png"]


def test_simulate_newer_ground_truth_format_is_preserved(tmp_path, capsys):
    simulate(tmp_path)
    with h5py.File(tmp_path / "truth.h5", "r+") as file:
        file.attrs["format_version"] = 2
    before = read_directory(tmp_path)
    assert simulate(tmp_path, "--seed", "1") == 1
    assert "format_version 2" in capsys.readouterr().err
    assert read_directory(tmp_path) == before


def test_simulate_volume_is_reproducible_and_states_geometry(tmp_path):
    contents = set()
    for _ in range(2):
        assert simulate(tmp_path, "--slices", "5", "--set", "side=OS") == 0
        (path,) = tmp_path.glob("*.tif")
        contents.add(path.read_bytes())
    assert len(contents) == 1
    volume = open_volume(path)
    assert (volume.axial_um, volume.lateral_um, volume.slice_um) == pytest.approx((3, 3, 168))
    assert volume.laterality == "OS"
    assert volume.bottom_first is False
