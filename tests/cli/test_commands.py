import csv
import json
import socket
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from octviewer.scans.discovery import find_scans
from tests.support.commands import run_command, run_python
from tests.support.synthetic_images import HEIGHT, WIDTH


def test_analyze_writes_documented_columns_and_maps(
    scan_directory, tmp_path, classifier, monkeypatch
):
    def get_modification_times():
        return [path.stat().st_mtime_ns for path in [scan_directory, *scan_directory.iterdir()]]

    modification_times = get_modification_times()
    monkeypatch.chdir(tmp_path)
    assert run_command("analyze", "scans", "--out", "out", "--maps", "all") == 0
    rows = list(csv.DictReader(Path("out/results.csv").read_text().splitlines()))
    probability_columns = [f"p_{name}" for name in classifier.card.labels.names]
    assert list(rows[0]) == [
        *["path", "frame", "status", "label", "confidence", "entropy", "quality"],
        *[*probability_columns, "message"],
    ]
    assert rows[0]["path"] == str(scan_directory / "drusen.png")
    assert sum(float(rows[0][name]) for name in probability_columns) == pytest.approx(1, abs=1e-4)
    assert [rows[1][key] for key in ("status", "label", "message")] == ["error", "", "empty file"]
    with h5py.File("out/maps.h5") as maps:
        assert list(maps) == ["0", "2", "3"]
        assert maps.attrs["attenuation_unit"] == "1/pixel"
        assert maps["0/speckle"].shape == (HEIGHT, WIDTH)
        for name in ("heatmap", "speckle", "attenuation", "segmentation"):
            assert np.isfinite(maps["0"][name]).all()
            assert np.any(maps["0"][name])
    assert get_modification_times() == modification_times


def test_analyze_axial_spacing_gives_attenuation_per_mm(scan_directory, tmp_path):
    totals = []
    for options in ([], ["--axial-um", 4]):
        scan = scan_directory / "healthy.png"
        assert run_command("analyze", scan, "--out", tmp_path, "--maps", "all", *options) == 0
        with h5py.File(tmp_path / "maps.h5") as maps:
            totals.append(np.sum(maps["0/attenuation"]))
            unit = maps.attrs["attenuation_unit"]
    assert totals[1] / totals[0] == pytest.approx(250)
    assert unit == "1/mm"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["nowhere"], "no such file or directory: nowhere"),
        (["d/" * 2200], "no such file or directory: d/d/"),
        (["--model", "nothing"], "no model nothing"),
        (["--device", "abacus"], "unknown device abacus"),
        (["--device", "cuda:99"], "cuda:99 is not available"),
        (["--axial-um", "3870"], "not between 0.5 and 50"),
        (["--axial-um", "thin"], "invalid float value"),
        (["--out", __file__], "File exists"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_analyze_invalid_argument_prints_one_line(
    scan_directory, tmp_path, capsys, options, expected
):
    assert run_command("analyze", scan_directory, "--out", tmp_path / "out", *options) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert expected in line


def test_analyze_needs_no_torch_qt_or_network(scan_directory, tmp_path):
    script = """
import sys
sys.modules.update(torch=None, PySide6=None)
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
from octviewer.cli.main import main
sys.exit(main())
"""
    options = ["--out", tmp_path, "--maps=all", "--device=cpu", "--no-cache"]
    process = run_python(script, "analyze", scan_directory, *options)
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "results.csv").exists()


def test_analyze_two_ranks_match_one_process(scan_directory, synthetic_bscans, tmp_path):
    pages = [Image.fromarray(image) for image in synthetic_bscans.values()]
    pages[0].save(scan_directory / "pages.tif", save_all=True, append_images=pages[1:])
    argv = ["analyze", scan_directory, "--maps=heatmap", "--no-cache", "--device=cpu", "--out"]
    single = tmp_path / "single"
    assert run_command(*argv, single) == 0
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-port {port} -m octviewer"
    distributed = tmp_path / "distributed"
    subprocess.run([sys.executable, *torchrun.split(), *argv, distributed], check=True)
    for name in ("results.csv", "eyes.csv"):
        assert (distributed / name).read_text() == (single / name).read_text()
    with h5py.File(single / "maps.h5") as expected, h5py.File(distributed / "maps.h5") as actual:
        assert list(actual) == list(expected)
        for row in expected:
            np.testing.assert_array_equal(actual[row]["heatmap"], expected[row]["heatmap"])


def test_analyze_drive_removed_after_listing_gives_error_rows(
    scan_directory, tmp_path, monkeypatch
):
    def list_then_remove(*arguments, **options):
        paths = list(find_scans(*arguments, **options))
        scan_directory.rename(tmp_path / "removed")
        return paths

    monkeypatch.setattr("octviewer.scans.discovery.find_scans", list_then_remove)
    assert run_command("analyze", scan_directory, "--out", tmp_path / "out") == 0
    table = (tmp_path / "out/results.csv").read_text()
    assert table.count("No such file or directory") == 4


def test_evaluate_unreadable_scan_counts_as_wrong(scan_directory, tmp_path):
    table = scan_directory / "labels.csv"
    table.write_text("file,label\nhealthy.png,NORMAL\nempty.jpg,NORMAL\ndrusen.png,AMD\n")
    assert run_command("evaluate", "--data", table, "--out", tmp_path, "--experiments=none") == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["accuracy"], metrics["balanced_accuracy"]) == pytest.approx((2 / 3, 0.75))
