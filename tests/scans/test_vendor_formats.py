""".e2e, .fda, .fds and .img, on files built from their published layouts."""

from datetime import date

import numpy as np
import pytest

from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_scan, open_volume
from octviewer.scans.volume import Patient
from tests.support.volumes import collect_read_errors, list_scan_names, read_images
from tests.support.writers import build_e2e_series, write_e2e, write_topcon

CIRRUS = "P12_Macular Cube 64x3_5-6-2024_9-30-0_OS_sn34"


def test_open_e2e_multiple_series_keep_own_metadata(tmp_path, source):
    exponents = 52 + source.bscans.astype(np.uint16) % 10
    stored = exponents << 10 | 512
    chunks = [
        *build_e2e_series(1, 7, b"L", stored, source.fundus),
        *build_e2e_series(2, 8, b"R", [stored[0], None, stored[2], None], source.fundus),
    ]
    complete, incomplete = open_scan(write_e2e(tmp_path / "a", chunks))
    assert (complete.laterality, complete.acquisition_date, complete.lateral_um) == (
        "OS",
        source.acquisition_date,
        None,
    )
    assert complete.axial_um == pytest.approx(3.872)
    assert (incomplete.laterality, incomplete.patient) == (
        "OD",
        Patient("TEST-2", "Testname", "Sämple", sex="F"),
    )
    assert (complete.patient.id, complete.read_bscan(1).intensity_scale) == ("TEST-1", "linear")
    np.testing.assert_array_equal(complete.read_bscan(1).values, 1.5 * 2 ** (exponents[1] - 63.0))
    np.testing.assert_array_equal(complete.read_fundus().image, source.fundus)
    assert collect_read_errors(incomplete) == {
        n - 1: f"B-scan {n} of 4 is missing from the file" for n in (2, 4)
    }


def test_open_e2e_corrupt_reports_cause(tmp_path, source):
    chunks = list(build_e2e_series(1, 7, b"L", source.bscans.astype(np.uint16), source.fundus))
    with pytest.raises(ScanError, match="directories loop"):
        open_scan(write_e2e(tmp_path / "a", chunks, previous=88))
    path = write_e2e(tmp_path / "b", chunks)
    path.write_bytes(path.read_bytes()[:-9])
    assert collect_read_errors(open_volume(path)) == {
        0: "truncated or corrupt: unexpected end of file"
    }


@pytest.mark.parametrize("kind", [b"FDA", b"FDS"])
def test_open_topcon_valid_file_round_trips(tmp_path, source, kind):
    volume = open_volume(write_topcon(tmp_path / "a", kind, source.bscans))
    assert (volume.laterality, volume.acquisition_date, volume.patient) == (
        "OS",
        source.acquisition_date,
        source.patient,
    )
    assert (volume.axial_um, volume.lateral_um, volume.scan_lines) == (2.6, 11.5, None)
    np.testing.assert_array_equal(read_images(volume), source.bscans)
    np.testing.assert_array_equal(volume.read_fundus().image, source.bscans[0])
    with pytest.raises(ScanError, match="contains 4 of its 9000 B-scans"):
        open_scan(write_topcon(tmp_path / "b", kind, source.bscans, stated_count=9000))


def test_open_img_scanner_file_name_gives_metadata(tmp_path):
    cube = np.random.default_rng(0).integers(0, 256, (3, 1024, 64), np.uint8)
    (path := tmp_path / f"ODD_{CIRRUS}_cube_z.img").write_bytes(cube[:, ::-1, ::-1].tobytes())
    (tmp_path / f"{CIRRUS}_lslo.img").write_bytes(bytes(99))
    assert list_scan_names(tmp_path) == [path.name]
    volume = open_volume(path)
    assert (volume.laterality, volume.acquisition_date, volume.patient.id) == (
        "OS",
        date(2024, 5, 6),
        "P12",
    )
    assert (volume.axial_um, volume.lateral_um) == (None, None)
    np.testing.assert_array_equal(read_images(volume), cube)
    path.write_bytes(bytes(99))
    with pytest.raises(ScanError, match="99 bytes, expected 196608"):
        open_scan(path)


def test_open_img_renamed_is_identified_by_size(tmp_path):
    with (path := tmp_path / "GOOD.img").open("wb") as file:
        file.truncate(200 * 200 * 1024)
    volume = open_volume(path)
    assert (volume.bscan_count, volume.width, volume.laterality) == (200, 200, None)
    path.write_bytes(bytes(99))
    with pytest.raises(ScanError, match="keep the name"):
        open_scan(path)
