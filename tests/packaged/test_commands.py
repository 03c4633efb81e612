import csv
import json

import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pypdf import PdfReader

from octviewer.classification.bundle import list_shipped_classifiers, load_classifier_bundle
from octviewer.cli.main import main
from tests.support.toy_training import write_dataset
from tests.support.writers import (
    SyntheticVolume,
    build_e2e_series,
    write_dicom,
    write_e2e,
    write_heyex_xml,
    write_topcon,
    write_vol,
)


def read_rows(table):
    return list(csv.DictReader(table.read_text(encoding="utf-8").splitlines()))


@pytest.fixture
def scans(program, synthetic_bscans):
    """A file for each library that decodes one."""
    (directory := program.home / "scans").mkdir()
    image = synthetic_bscans["oedema"]
    volume = SyntheticVolume(np.stack([image, synthetic_bscans["healthy"]]), image[:200, :200])
    for extension in ("png", "jpg", "webp"):
        Image.fromarray(image).save(directory / f"Müller.{extension}")
    for compression in ("lzw", "jpeg"):
        tifffile.imwrite(directory / f"{compression}.tif", image, compression=compression)
    write_dicom(directory / "rle.dcm", volume, uid.RLELossless)
    write_vol(directory / "a.vol", volume)
    write_heyex_xml(directory / "heyex", volume)
    write_topcon(directory / "a.fda", b"FDA", volume.bscans)
    stored = np.uint16(47 << 10) + volume.bscans * np.uint16(64)
    write_e2e(directory / "a.e2e", list(build_e2e_series(1, 7, b"L", stored, volume.fundus)))
    return directory


@pytest.mark.parametrize("model", list_shipped_classifiers())
def test_analyze_frozen_matches_source(program, scans, tmp_path, model):
    program.run("analyze", scans, "--out", "out", "--maps", "all", "--model", model)
    main(["analyze", str(scans), "--out", str(tmp_path), "--model", model, "--device", "cpu"])
    frozen, source = (
        read_rows(program.home / "out/results.csv"),
        read_rows(tmp_path / "results.csv"),
    )
    assert len(frozen) == 15
    assert [row["message"] for row in frozen if row["status"] == "error"] == []
    for actual, expected in zip(frozen, source, strict=True):
        assert (actual["path"], actual["label"]) == (expected["path"], expected["label"])
        assert float(actual["p_DME"] or 0) == pytest.approx(float(expected["p_DME"] or 0), abs=0.01)


def test_simulate_measure_and_report_run_frozen(program):
    program.run("simulate", "--pathology", "DME", "--slices", 13, "--out", "eyes")
    volume = next(program.home.rglob("*.tif*")).rename(program.home / "محمد.tif")  # needs shaping
    assert 150 < json.loads(program.run("measure", volume))["etdrs_um"]["C0"] < 900
    program.run("report", volume, "--out", "report.pdf", "--dicom", "pacs")
    assert (
        load_classifier_bundle().compute_version()
        in PdfReader(program.home / "report.pdf").pages[0].extract_text()
    )
    assert list((program.home / "pacs").iterdir())


def test_clinic_edition_full_edition_feature_is_refused(program, is_full, synthetic_bscans):
    if is_full:
        pytest.skip("this is the full edition")
    data = write_dataset(program.home / "data", synthetic_bscans)
    arguments = {
        "train": ["--data", data, "--recipe", "physiospeck"],
        "evaluate": ["--data", data],
        "audit": [data, data],
        "ablate": ["--data", data, "--study", "baselines"],
        "analyze": [data, "--device", "cuda"],
    }
    for command in arguments:
        [line] = program.run(command, *arguments[command], "--out", "out", code=1).splitlines()
        assert "belongs to the full edition" in line
