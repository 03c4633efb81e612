import errno
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pydicom
import pytest
from PIL import Image
from pypdf import PdfReader

from octviewer.analysis.service import AnalysisService
from octviewer.classification.bundle import load_classifier_bundle
from octviewer.core.errors import InputError
from octviewer.export.volume_report import build_report
from octviewer.presentation.deidentification import keep_identifiers
from octviewer.presentation.worklist import Worklist
from octviewer.scans.loading import open_volume
from octviewer.scans.volume import Laterality, Patient
from octviewer.segmentation.edits import BoundaryEdit
from octviewer.storage.annotation_store import AnnotationStore
from octviewer.storage.annotations import Caliper, EnteredGeometry, Note, Review
from octviewer.storage.identity import VolumeIdentity
from tests.support.annotations import draw_name, save_annotations
from tests.support.commands import run_command
from tests.support.fake_engine import create_fake_classifier
from tests.support.synthetic_images import draw_bscan, draw_fundus
from tests.support.writers import SyntheticVolume, write_dicom, write_heyex_xml

PATIENT = Patient("ID\\7", "Müller-Жук", "<b>Sample", None, "F")
AGREED = Review("NORMAL", "NORMAL", "physiospeck", 0)


def make_volume(*bscans, **fields):
    """Shifts each of `bscans` by its index, so that no two are identical."""
    pixels = np.stack([np.roll(bscan, index, 1) for index, bscan in enumerate(bscans)])
    return SyntheticVolume(pixels, draw_fundus(64), **{"patient": PATIENT} | fields)


@pytest.fixture
def volume(synthetic_bscans):
    return make_volume(*[synthetic_bscans["oedema"]] * 5, lateral_um=2.5)


@pytest.fixture
def heyex_path(tmp_path, volume):
    path = write_heyex_xml(tmp_path / "scans/Müller", volume)
    note = Note("Ask (Müller) <i>again</i>")
    save_annotations(path, Review("CSR", "DME", "physiospeck", 1), note)
    return path


@pytest.fixture
def run_report(tmp_path):
    """Returns the text of each page of tmp_path/out/report.pdf, with lines joined by spaces."""

    def run(*arguments):
        assert run_command("report", *arguments, "--out", tmp_path / "out/report.pdf") == 0
        pages = PdfReader(tmp_path / "out/report.pdf").pages
        return [" ".join(page.extract_text().split()) for page in pages]

    return run


def execute_sql(statement, *parameters):
    with closing(sqlite3.connect(AnnotationStore().path, isolation_level=None)) as database:
        database.execute(statement, parameters)


def convert_to_v1_keys(path):
    identity = VolumeIdentity.from_volume(open_volume(path))
    execute_sql("UPDATE annotations SET volume_key = ?", identity.v1_key)
    execute_sql("DELETE FROM volumes")


def test_report_directory_has_table_and_page_per_volume(
    scan_directory, heyex_path, run_report, capsys
):
    table, *pages = run_report(scan_directory)
    assert len(pages) == 5
    assert "Unreadable" in pages[-1]
    assert "Corrected to CSR" in table
    assert "Müller-Жук" in table
    [page] = [page for page in pages if "HEYEX" in page]
    capsys.readouterr()
    assert run_command("measure", heyex_path) == 0
    center_um = json.loads(capsys.readouterr().out)["etdrs_um"]["C0"]
    for expected in (
        "Müller-Жук, <b>Sample",
        "Right eye (OD) · 6 May 2024",
        "DME, 5/5 B-scans",
        "Corrected to CSR from DME",
        "Ask (Müller) <i>again</i>",
        "B-scan 2 of 5",
        f"{center_um:.0f} C0",
        f"version {load_classifier_bundle().compute_version()}",
        "Not a certified medical device",
    ):
        assert expected in page


def test_report_correction_sets_order_and_precedes_prediction(scan_directory, tmp_path, run_report):
    paths = [Path("clinic", patient, "1.png") for patient in ("Brandt", "Adler")]
    for path, name in zip(paths, ("healthy.png", "drusen.png"), strict=True):
        (tmp_path / path).parent.mkdir(parents=True)
        shutil.copy(scan_directory / name, tmp_path / path)
    save_annotations(scan_directory / "healthy.png", Review("CNV", "NORMAL", "", 0))
    table, first, second = run_report(tmp_path / "clinic")
    assert table.index("1 ▲") < table.index(str(paths[0])) < table.index(str(paths[1]))
    assert str(paths[0]) in first
    assert str(paths[1]) in second
    assert first.index("CNV") < first.index("MODEL PREDICTION")
    reader = PdfReader(tmp_path / "out/report.pdf")
    assert len(reader.pages[2].images) == 2, "the plain B-scan accompanies the heatmap"
    links = [link.get_object()["/Dest"][0] for link in reader.pages[0]["/Annots"]]
    assert (links[0], links[-1]) == tuple(page.indirect_reference for page in reader.pages[1:])


@pytest.mark.parametrize("is_format_1", [False, True])
def test_report_review_of_incomplete_copy_decides_nothing(
    scan_directory, synthetic_bscans, run_report, is_format_1
):
    hole = draw_bscan(4, hole=True)
    volume = make_volume(hole, hole, *[synthetic_bscans["healthy"]] * 7)
    path = write_heyex_xml(scan_directory / "copy", volume)
    for hole_path in open_volume(path).bscan_paths[:2]:
        hole_path.unlink()
    save_annotations(path, AGREED)
    if is_format_1:
        convert_to_v1_keys(path)
    write_heyex_xml(scan_directory / "copy", volume)
    table, first, _ = run_report(path, scan_directory / "drusen.png")
    assert "1 ▲ Müller" in table
    assert first.index("MH, 2/9") < first.index("REVIEWER")
    assert ("Unverified review" if is_format_1 else "Review out of date") in first
    assert "No abnormality" not in first


def test_report_outdated_urgent_correction_is_not_ranked_last(
    scan_directory, synthetic_bscans, run_report
):
    path = write_heyex_xml(scan_directory / "z", make_volume(*[synthetic_bscans["healthy"]] * 5))
    save_annotations(path, Review("CNV", "NORMAL", "", 0))
    convert_to_v1_keys(path)
    table, first, _ = run_report(scan_directory / "healthy.png", path)
    assert "Corrected to CNV" in first
    assert "1 ▲" not in table


@pytest.mark.parametrize("is_format_1", [False, True])
def test_report_blank_frames_of_two_patients_share_no_note(tmp_path, run_report, is_format_1):
    for name in ("Adler", "Brandt"):
        blank = SyntheticVolume(np.zeros((1, 64, 64), np.uint8), patient=Patient(name, name))
        write_dicom(tmp_path / name, blank)
    save_annotations(tmp_path / "Adler", Note("Call Adler"), Review("CNV", None, "", 0))
    if is_format_1:
        convert_to_v1_keys(tmp_path / "Adler")
    [page] = run_report(tmp_path / "Brandt")
    assert "Adler" not in page
    assert page.index("MODEL PREDICTION") < page.index("REVIEWER")
    assert ("Unverified" if is_format_1 else "Not reviewed") in page


def test_report_corrupt_row_affects_only_its_scan(scan_directory, run_report):
    save_annotations(scan_directory / "healthy.png", AGREED)
    save_annotations(scan_directory / "drusen.png", Review("CNV", "DRUSEN", "", 0))
    execute_sql("UPDATE annotations SET value = '{' WHERE id = 1")
    _, drusen, healthy = run_report(scan_directory / "healthy.png", scan_directory / "drusen.png")
    assert "Corrected to CNV" in drusen
    assert "Corrupt" not in drusen
    assert "Corrupt annotations" in healthy


def test_report_anonymous_and_analyze_write_no_patient(
    heyex_path, tmp_path, cache_directory, run_report
):
    [page] = run_report(heyex_path, "--anonymous", "--dicom", tmp_path / "out/pacs")
    assert not [text for text in ("Müller", "Sample", "2024", heyex_path.name) if text in page]
    assert "FUNDUS" not in page
    assert "only the retina is shown" in page
    assert run_command("analyze", heyex_path, "--maps", "all", "--out", tmp_path / "out") == 0
    with h5py.File(tmp_path / "out/maps.h5") as maps:
        assert maps["2"].attrs["attenuation_unit"] == maps.attrs["attenuation_unit"] == "1/mm"
    for file in (*(tmp_path / "out").rglob("*.*"), *cache_directory.rglob("*.sqlite*")):
        assert "Жук".encode() not in file.read_bytes()


def test_report_anonymous_masks_burned_in_name(synthetic_bscans, tmp_path, run_report):
    def get_vitreous_maxima(*options):
        run_report(tmp_path / "scan.png", "--dicom", tmp_path / "pacs", *options)
        [page] = PdfReader(tmp_path / "out/report.pdf").pages
        images = [np.asarray(image.image) for image in page.images]
        instances = map(pydicom.dcmread, (tmp_path / "pacs").iterdir())
        images += [instance.pixel_array for instance in instances if instance.Modality == "OT"]
        shutil.rmtree(tmp_path / "pacs")
        assert len(images) == 3
        assert all(image.max() > 200 for image in images)
        return [image[: len(image) // 5].max() for image in images]

    Image.fromarray(draw_name(synthetic_bscans["drusen"], 60)[0]).save(tmp_path / "scan.png")
    assert min(get_vitreous_maxima()) > 200
    assert max(get_vitreous_maxima("--anonymous")) < 100


def test_report_anonymous_draws_no_boundary_over_masked_pixels(scan_directory, run_report):
    path = scan_directory / "healthy.png"
    save_annotations(path, BoundaryEdit(0, "ilm", ((100, 40), (300, 40))))
    run_report(path, "--anonymous")
    [image] = PdfReader(scan_directory.parent / "out/report.pdf").pages[0].images
    assert np.asarray(image.image)[:100].max() < 50


def test_report_anonymous_omits_file_names_and_rejected_images(heyex_path, tmp_path, run_report):
    for path in heyex_path.parent.glob("*.tif"):
        path.unlink()
    heyex_path.write_text(heyex_path.read_text().replace(".tif", "-Smith.tif"))
    Image.new("RGB", (300, 400), "yellow").save(heyex_path.with_name("referral.png"))
    text = " ".join(run_report(heyex_path.parent, "--anonymous", "--dicom", tmp_path / "pacs"))
    assert "Unreadable" in text
    assert not [detail for detail in ("2024", "Smith", "Müller", "referral") if detail in text]
    assert not any(page.images for page in PdfReader(tmp_path / "out/report.pdf").pages)
    assert {pydicom.dcmread(file).Modality for file in (tmp_path / "pacs").iterdir()} == {"DOC"}


def test_dicom_report_joins_source_study(tmp_path, volume, run_report):
    write_dicom(path := tmp_path / "scan", replace(volume, patient=replace(PATIENT, id="7")))
    expected = {"PatientName": "Müller^Sample^Middle", "AccessionNumber": "A1", "StudyTime": "0930"}
    source = pydicom.dcmread(path)
    source.update(expected)
    source.save_as(path)
    expected |= {"StudyInstanceUID": source.StudyInstanceUID, "PatientID": "7"}
    run_report(path, "--dicom", tmp_path / "pacs")
    instances = {item.Modality: item for item in map(pydicom.dcmread, tmp_path.glob("pacs/*"))}
    assert instances.keys() == {"OT", "DOC"}
    for instance in instances.values():
        assert {keyword: instance.get(keyword) for keyword in expected} == expected
    assert (instances["OT"].Laterality, instances["OT"].pixel_array.shape[2]) == ("R", 3)
    assert "DME" in instances["OT"].ImageComments


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("options", [[], ["--anonymous"]])
def test_dicom_report_passes_dciodvfy(heyex_path, tmp_path, run_report, options):
    run_report(heyex_path, "--dicom", tmp_path / "pacs", *options)
    paths = list((tmp_path / "pacs").iterdir())
    assert len(paths) == 3
    for path in paths:
        process = subprocess.run(["dciodvfy", path], capture_output=True, errors="replace")
        assert process.returncode == 0, process.stderr
        assert "Error" not in process.stderr
        assert {"SCImage", "EncapsulatedPDF"} & set(process.stderr.split()), "no IOD was checked"


def test_dicom_report_disk_full_leaves_no_partial_set(heyex_path, tmp_path, monkeypatch, capsys):
    def fsync_until_full(_):
        if any(tmp_path.glob("pacs/2*.dcm")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync_until_full)
    options = ["--dicom", tmp_path / "pacs", "--out", tmp_path / "pacs/report.pdf"]
    assert run_command("report", heyex_path, *options) != 0
    [message] = capsys.readouterr().err.splitlines()
    assert os.strerror(errno.ENOSPC) in message
    assert not any((tmp_path / "pacs").iterdir())


def test_build_report_any_bscan_replaced_since_analysis_is_refused(heyex_path, volume):
    service = AnalysisService(create_fake_classifier())
    worklist = Worklist(service.labels)
    worklist.add_files([heyex_path])
    for result in service.analyze_files([heyex_path]):
        worklist.record_result(result)
    volume.bscans[0] = draw_bscan(4, hole=True)
    write_heyex_xml(heyex_path.parent, volume)
    with pytest.raises(InputError, match="has changed"):
        build_report(worklist.items[0], service, keep_identifiers)


def test_report_states_entered_geometry_and_calipers(scan_directory, run_report):
    path = (scan_directory / "healthy.png").rename(scan_directory / "a\tb.png")
    geometry = EnteredGeometry(axial_um=4, laterality=Laterality.LEFT)
    save_annotations(path, geometry, Caliper(0, (9, 0), (9, 50)))
    [page] = run_report(path)
    assert "a b.png" in page
    assert "Left eye (OS)" in page
    assert "Entered, not from the file: laterality, axial pixel spacing 4 µm" in page
    assert "Calipers: 200 µm" in page


def test_report_long_note_moves_figures_to_next_page(heyex_path, tmp_path, run_report):
    save_annotations(heyex_path, Note("line\n" * 40 + "end of note"))
    first, second = run_report(heyex_path)
    assert "end of note" in first
    assert "B-scan 2 of 5" in second
    assert "ETDRS" in second
