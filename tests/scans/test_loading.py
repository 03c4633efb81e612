"""What HEYEX XML, .vol and DICOM have in common, and `octviewer info`."""

import json
import subprocess
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from octviewer.cli import info
from octviewer.core.errors import InputError
from octviewer.scans.discovery import find_scans, open_volumes
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import locate_frame, open_scan, open_volume, read_frame
from tests.support.volumes import read_images
from tests.support.writers import write_dicom, write_heyex_xml, write_vol

WRITERS = {
    "HEYEX XML": write_heyex_xml,
    "Heidelberg .vol": lambda directory, source: write_vol(directory / "眼", source),
    "DICOM": lambda directory, source: write_dicom(directory / "眼", source),
}
each_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@each_format
def test_open_volume_scanner_format_listed_once_and_round_trips(tmp_path, source, write):
    path = write(tmp_path, source)
    everything = sorted(tmp_path.iterdir())
    for paths in ([tmp_path], [path], [tmp_path, path], everything):
        assert list(find_scans(paths)) == list(find_scans(paths, stacks=True)) == [path]
    volume = open_volume(tmp_path)
    assert (volume.path, WRITERS[volume.format]) == (path, write)
    assert (volume.bscan_count, volume.height, volume.width) == source.bscans.shape
    assert (volume.laterality, volume.acquisition_date, volume.pattern) == (
        "OS",
        source.acquisition_date,
        "volume",
    )
    assert (volume.axial_um, volume.lateral_um) == (source.axial_um, source.lateral_um)
    assert (volume.patient.id, volume.patient.born) == (source.patient.id, source.patient.born)
    assert source.patient.id not in repr(volume)
    np.testing.assert_array_equal(read_images(volume), source.bscans)
    np.testing.assert_allclose(volume.scan_lines, source.scan_lines, atol=1e-5)
    np.testing.assert_array_equal(volume.read_fundus().image, source.fundus)
    assert volume.read_fundus().size_mm == pytest.approx((source.width_mm + 0.5,) * 2)


@each_format
def test_open_volume_absent_metadata_is_none(tmp_path, source, write):
    bare = replace(source, fundus=None, laterality=None, axial_um=1000, lateral_um=0)
    volume = open_volume(write(tmp_path, bare))
    unknown = (
        volume.laterality,
        volume.axial_um,
        volume.lateral_um,
        volume.scan_lines,
        volume.read_fundus,
    )
    assert set(unknown) == {None}


@each_format
def test_open_volume_is_cached_until_file_changes(tmp_path, source, write):
    path = write(tmp_path, source)
    assert open_volume(path, 3) is open_volume(path, 1)
    write(tmp_path, replace(source, bscans=source.bscans[2:], laterality="OD"))
    assert open_volume(path).laterality == "OD"
    np.testing.assert_array_equal(read_images(open_volume(path)), source.bscans[2:])
    with pytest.raises(ScanError, match="no longer has this frame"):
        open_volume(path, 3).read_bscan(3)


@each_format
def test_read_bscan_concurrent_calls_return_correct_pixels(tmp_path, source, write):
    volume, indices = open_volume(write(tmp_path, source)), [0, 3, 1, 2] * 8
    with ThreadPoolExecutor(8) as pool:
        read = [frame.to_uint8() for frame in pool.map(volume.read_bscan, indices)]
    np.testing.assert_array_equal(read, source.bscans[indices])


def test_discovery_import_loads_no_format_library():
    slow = {"pydicom", "h5py", "tifffile", "imagecodecs", "xml.etree"}
    code = "import sys, octviewer.scans.discovery; print(*sys.modules)"
    assert not slow & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def run_info(capsys, path, identifiers=False):
    info.run_info(Namespace(path=path, stack=False, identifiers=identifiers))
    return capsys.readouterr()


def test_info_multiple_volumes_reports_missing_bscans(tmp_path, source, capsys):
    index = write_heyex_xml(
        tmp_path, source, replace(source, bscans=source.bscans[:1], laterality=None)
    )
    (tmp_path / "1-998.tif").unlink()
    printed = run_info(capsys, index).out
    volume, line = json.loads(printed)
    assert volume == {
        "notes": [],
        "slice_um": 345.0,
        "path": str(index),
        "format": "HEYEX XML",
        "first_frame": 0,
        "frames": 4,
        "width": 90,
        "height": 70,
        "eye": "OS",
        "axial_um": 3.872,
        "lateral_um": 11.5,
        "pattern": "volume",
        "date": "2024-05-06",
        "fundus": True,
        "positions": True,
        "problems": [],
    }
    assert (line["eye"], line["problems"]) == (None, ["frame 4: 1-998.tif is missing"])
    assert json.loads(run_info(capsys, index, True).out)[0]["patient"]["born"] == "1960-02-03"


def test_info_no_readable_scan_fails(tmp_path, source, capsys):
    with pytest.raises(InputError, match="no scans found"):
        run_info(capsys, tmp_path)
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match=r"a\.png: empty file"):
        run_info(capsys, tmp_path)
    write_vol(tmp_path / "b.vol", source)
    out, err = run_info(capsys, tmp_path)
    assert (len(json.loads(out)), err) == (1, f"{tmp_path / 'a.png'}: empty file\n")


def test_locate_frame_second_volume_returns_bscan_index(tmp_path, source):
    later = replace(source, bscans=source.bscans[2:])
    volumes = open_scan(index := write_heyex_xml(tmp_path, source, later))
    assert locate_frame(volumes, 5) == (volumes[1], 1)
    np.testing.assert_array_equal(read_frame(index, 4).values, source.bscans[2])
    for frame in (-1, 6):
        with pytest.raises(ScanError, match="no longer has this frame"):
            locate_frame(volumes, frame)


def test_open_volumes_file_or_directory_returns_every_volume(tmp_path, source):
    index = write_heyex_xml(tmp_path / "a", source, replace(source, laterality="OD"))
    write_vol(tmp_path / "b.vol", replace(source, laterality=None))
    assert [volume.laterality for volume in open_volumes(str(index))] == ["OS", "OD"]
    assert [volume.laterality for volume in open_volumes(tmp_path)] == ["OS", "OD", None]
    (tmp_path / "c.png").touch()
    with pytest.raises(ScanError, match=r"c\.png: empty file"):
        open_volumes(tmp_path)
