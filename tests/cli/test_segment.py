import csv

import numpy as np
import pytest
from PIL import Image

from octviewer.segmentation.classes import SegmentationClass
from tests.support.commands import run_command
from tests.support.fake_engine import use_fake_engine
from tests.support.synthetic_images import draw_fundus


@pytest.fixture(autouse=True)
def fake_engine(monkeypatch):
    use_fake_engine(monkeypatch)


def test_segment_directory_lists_masks_and_skipped_files(scan_directory, tmp_path):
    Image.fromarray(draw_fundus(400)).save(scan_directory / "fundus.png")
    output = tmp_path / "masks"
    assert run_command("segment", scan_directory, "--out", output) == 0
    with (output / "masks.csv").open(encoding="utf-8-sig") as file:
        rows = {row["path"]: row for row in csv.DictReader(file)}
    for name in ("empty.jpg", "fundus.png"):
        row = rows[str(scan_directory / name)]
        assert row["message"]
        assert not row["directory"]
    directory = output / rows[str(scan_directory / "oedema.png")]["directory"]
    assert SegmentationClass.IRF in np.asarray(Image.open(directory / "0000.png"))


def test_segment_directory_with_files_is_not_modified(scan_directory, capsys):
    assert run_command("segment", scan_directory, "--out", scan_directory) == 1
    assert "not empty" in capsys.readouterr().err
    assert len(list(scan_directory.iterdir())) == 4


def test_segment_only_unreadable_file_fails(scan_directory, tmp_path, capsys):
    assert run_command("segment", scan_directory / "empty.jpg", "--out", tmp_path / "masks") == 1
    assert "no masks were written" in capsys.readouterr().err
