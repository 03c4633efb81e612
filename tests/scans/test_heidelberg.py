import re
import struct
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from PIL import Image

from octviewer.scans.discovery import find_scans
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_scan, open_volume
from tests.support.volumes import collect_read_errors, list_scan_names, read_images
from tests.support.writers import write_heyex_xml, write_vol


def edit_index(index, pattern, replacement):
    text, count = re.subn(pattern, replacement, index.read_text())
    assert count
    index.write_text(text)


def test_open_heyex_multiple_studies_number_frames_consecutively(tmp_path, source):
    later = replace(
        source, bscans=source.bscans[:2], laterality="OD", acquisition_date=date(2025, 1, 2)
    )
    index = write_heyex_xml(tmp_path, source, later)
    first, second = open_scan(index)
    assert (first.first_frame, second.first_frame, second.acquisition_date) == (
        0,
        4,
        later.acquisition_date,
    )
    assert [open_volume(index, frame).laterality for frame in (3, 4)] == ["OS", "OD"]
    assert [file.name for file in second.bscan_paths] == ["1-998.tif", "1-997.tif"]
    assert second.read_bscan(0).intensity_scale == "heyex"
    assert second.patient == source.patient


def test_open_heyex_unordered_index_sorts_by_image_number(tmp_path, source):
    index = write_heyex_xml(tmp_path, source)
    edit_index(index, "<ImageNumber>1<", "<ImageNumber>10<")
    volume = open_volume(index)
    np.testing.assert_array_equal(read_images(volume), source.bscans[[1, 2, 3, 0]])
    assert volume.scan_lines[3] == source.scan_lines[0]


def test_open_heyex_missing_bscans_report_cause(tmp_path, source):
    index = write_heyex_xml(tmp_path, source)
    (tmp_path / "0-998.tif").unlink()
    edit_index(index, "<Image><ImageNumber>2<.*?</Image>", "")
    Image.fromarray(source.fundus).save(tmp_path / "0-996.tif")
    assert collect_read_errors(open_volume(index)) == {
        0: "0-998.tif is missing",
        1: "B-scan 2 is missing from the index",
        2: "0-996.tif: 96×80 pixels, in a volume of 90×70",
    }


def test_open_heyex_path_outside_directory_is_not_read(tmp_path, source):
    index = write_heyex_xml(tmp_path / "export", source)
    for name in ("0-998.tif", "0-997.tif", "0-996.tif"):
        (index.parent / name).rename(tmp_path / name)
    edit_index(index, r"file:[^<]*0-998", "../0-998")
    edit_index(index, r"file:[^<]*0-997", f"{tmp_path.as_posix()}/0-997")
    (index.parent / "0-996.tif").symlink_to(tmp_path / "0-996.tif")
    volume = open_volume(index)
    assert collect_read_errors(volume) == {
        0: "0-998.tif is missing",
        1: "0-997.tif is missing",
        2: "0-996.tif is a link to a file outside the export's directory",
    }
    assert {file.resolve().parent for file in volume.bscan_paths} == {index.parent.resolve()}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1"])
def test_open_heyex_windows_encodings_are_read(tmp_path, source, encoding):
    index = write_heyex_xml(tmp_path, replace(source, axial_um=3.9))
    text = index.read_text().replace("utf-8", encoding.removesuffix("-sig")).replace("Sam", "Säm")
    index.write_text(re.sub(r"(\d)\.(\d+<)", r"\1,\2", text), encoding, newline="\r\n")
    (tmp_path / "0-998.tif").rename(tmp_path / "0-998.TIF")
    volume = open_volume(index)
    assert list_scan_names(tmp_path) == [index.name]
    assert (volume.axial_um, volume.patient.given_name, collect_read_errors(volume)) == (
        3.872,
        "Sämple",
        {},
    )


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        ("</HEDX>", "", "truncated or corrupt HEYEX XML"),
        ("<HEDX>", '<!DOCTYPE HEDX [<!ENTITY a "b">]><HEDX>', "DOCTYPE"),
        ("<NumImages>5", "<NumImages>2000000000", "too many B-scans"),
        ("<Width>90", "<Width>9000000", "too large"),
        (">OCT<", ">ANGIO<", "no B-scans"),
    ],
)
def test_open_heyex_invalid_index_reports_cause(tmp_path, source, pattern, replacement, cause):
    edit_index(index := write_heyex_xml(tmp_path, source), pattern, replacement)
    assert index.name in list_scan_names(tmp_path)
    with pytest.raises(ScanError, match=cause):
        open_scan(index)


def test_open_heyex_conflicting_laterality_is_unknown(tmp_path, source):
    edit_index(
        index := write_heyex_xml(tmp_path, source), "(>2</ImageNumber><Laterality>)L", r"\1R"
    )
    assert open_volume(index).laterality is None


@pytest.mark.parametrize(
    ("code", "pattern"), {1: "line", 2: "circle", 5: "radial", 9: None}.items()
)
def test_open_vol_pattern_code_sets_pattern(tmp_path, source, code, pattern):
    assert open_volume(write_vol(tmp_path / "a", source, code)).pattern == pattern


def test_open_vol_invalid_values_become_black(tmp_path, source):
    path = write_vol(tmp_path / "a", source)
    last = np.array([0.25, np.nan, np.finfo(np.float32).max], "<f4")
    path.write_bytes(path.read_bytes()[:-12] + last.tobytes())
    frame = open_volume(path).read_bscan(3)
    assert (frame.intensity_scale, frame.values[-1, -3:].tolist()) == ("linear", [0.25, 0, 0])
    assert frame.to_uint8()[-1, -3:].tolist() == [213, 0, 0]


@pytest.mark.parametrize(
    ("offset", "number", "cause"),
    [
        (16, 5, "contains 4 of its 5 B-scans"),
        (16, 2**31 - 1, "contains 4 of its 2147483647"),
        (16, 0, "invalid sizes"),
        (12, -90, "invalid sizes"),
        (20, 2**30, "too large"),
        (48, 2**30, "contains 0 of"),
        (100, 2**30, "contains 0 of"),
    ],
)
def test_open_vol_inconsistent_header_is_rejected(tmp_path, source, offset, number, cause):
    content = bytearray(write_vol(path := tmp_path / "a", source).read_bytes())
    struct.pack_into("<i", content, offset, number)
    path.write_bytes(content)
    with pytest.raises(ScanError, match=cause):
        open_scan(path)


def test_open_heyex_real_exports_match_scanner_metadata(real_data):
    amd, healthy = map(open_volume, find_scans([real_data / "heyex_xml"]))
    assert [(item.laterality, item.lateral_um) for item in (amd, healthy)] == [
        ("OS", 12.2),
        ("OD", 11.5),
    ]
    for volume in (amd, healthy):
        assert read_images(volume).shape == (49, 496, 512)
        assert (volume.axial_um, volume.read_fundus().image.shape) == (3.872, (768, 768))
        assert (np.diff([line.start_mm[1] for line in volume.scan_lines]) < -0.1).all()


def test_open_vol_real_files_match_scanner_metadata(real_data):
    circle, line = map(open_volume, find_scans([real_data / "vol"]))
    assert (circle.pattern, line.pattern) == ("circle", "line")
    circumference_mm = 2 * np.pi * np.linalg.norm(np.subtract(*circle.scan_lines[0]))
    assert circumference_mm == pytest.approx(circle.width * circle.lateral_um / 1000, rel=0.01)
    assert (line.laterality, line.patient.id, line.patient.born) == (
        "OD",
        "TEST-0001",
        date(1970, 3, 4),
    )
    gray, layers = line.read_bscan(0).to_float32(), line.read_boundaries(0)
    columns = np.flatnonzero(np.isfinite(layers["ILM"] + layers["BM"]))
    ilm, bm = (layers[name][columns].astype(int) for name in ("ILM", "BM"))
    assert gray[ilm - 10, columns].mean() < 0.2 < 0.6 < gray[bm - 3, columns].mean()


@pytest.mark.parametrize("root", ["BODY", "Series"])
def test_open_heyex_record_system_index_matches_renamed_images(tmp_path, source, root):
    index = write_heyex_xml(tmp_path, source)
    index.write_text(re.search(f"<{root}>.*</{root}>", index.read_text())[0])
    for number, path in enumerate(list(tmp_path.glob("*.tif"))):
        path.rename(tmp_path / f"OCT {number} [{path.name}].tif")
    [volume] = map(open_volume, find_scans([tmp_path]))
    assert (volume.laterality, volume.lateral_um) == ("OS", 11.5)
    np.testing.assert_array_equal(read_images(volume), source.bscans)


def test_open_heyex_unmatched_index_reports_cause(tmp_path, source):
    index = write_heyex_xml(tmp_path, source)
    for path in list(tmp_path.glob("*.tif")):
        path.rename(tmp_path / f"1{path.name}")
    assert index.name in list_scan_names(tmp_path)
    with pytest.raises(ScanError, match=r"matches no B-scan file .* such as 0-995\.tif"):
        open_scan(index)
