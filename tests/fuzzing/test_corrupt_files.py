import tracemalloc

import numpy as np
import pytest
import tifffile
from pydicom import uid

from octviewer.core.errors import InputError
from octviewer.phantom.presets import parse_preset
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_volume
from tests.fuzzing.samples import BSCANS, SCANS, VOLUME
from tests.fuzzing.trials import KINDS, MAX_BYTES, FuzzTarget
from tests.support.volumes import collect_read_errors
from tests.support.writers import encode_jpeg_2000, replace_dicom_frames, write_dicom


@pytest.mark.parametrize("kind", KINDS)
def test_reader_mutated_file_is_valid_or_rejected(tmp_path, kind):
    trials = FuzzTarget(kind, tmp_path)
    tracemalloc.start()
    try:
        read = [trials.run(seed) for seed in range(10)]
        assert tracemalloc.get_traced_memory()[1] < MAX_BYTES
    finally:
        tracemalloc.stop()
    assert not all(read)


def test_open_hdf5_corrupt_string_type_is_ignored(tmp_path):
    path = SCANS["hdf5"](tmp_path)
    name, string_type = b"eye".ljust(8, b"\0"), b"\x19\x01"
    path.write_bytes(path.read_bytes().replace(name + string_type, name + b"\x19\x08"))
    assert (open_volume(path).laterality, open_volume(path).axial_um) == (None, 3.9)


def test_open_hdf5_corrupt_heap_is_rejected(tmp_path):
    content = bytearray((path := SCANS["hdf5"](tmp_path)).read_bytes())
    content[content.index(b"GCOL") + 24] = 65  # the first string's length
    path.write_bytes(content)
    with pytest.raises(ScanError, match="text attributes"):
        open_volume(path)


@pytest.mark.parametrize(
    ("tag", "value", "cause"),
    [
        ("ImageLength", 200, "strips or tiles are missing"),
        ("TileByteCounts", (0,) * 4, "strips or tiles are missing"),
        ("TileWidth", 2**30, "invalid sizes"),
        ("ImageWidth", 2**30, "too large"),
    ],
)
def test_open_tiff_corrupt_page_fails_alone(tmp_path, tag, value, cause):
    with tifffile.TiffFile(path := SCANS["tiff-tiles"](tmp_path), mode="r+") as tiff:
        tiff.pages.first.tags[tag].overwrite(value)
    [(index, message)] = collect_read_errors(volume := open_volume(path)).items()
    assert (index, volume.width) == (0, BSCANS.shape[2])
    assert cause in message


@pytest.mark.parametrize("has_table", [False, True])
def test_open_dicom_missing_end_marker_keeps_frame_indices(tmp_path, has_table):
    path, streams = write_dicom(tmp_path / "a", VOLUME), list(map(encode_jpeg_2000, BSCANS))
    storage = {"fragments_per_frame": 2, "has_bot": has_table}
    replace_dicom_frames(path, uid.JPEG2000Lossless, [streams[0][:-2], *streams[1:]], **storage)
    assert list(collect_read_errors(open_volume(path))) == [0]
    np.testing.assert_array_equal(open_volume(path).read_bscan(1).values, BSCANS[1])
    replace_dicom_frames(path, uid.JPEG2000Lossless, streams[1:], **storage)
    with pytest.raises(ScanError, match="contains 2 of its 3 frames"):
        open_volume(path)


@pytest.mark.parametrize("text", ["seed = " + "9" * 5000, "a = " + "[" * 2000], ids=len)
def test_preset_exceeding_parser_limits_is_rejected(text):
    with pytest.raises(InputError, match="not valid TOML"):
        parse_preset(text)


def test_open_matlab_corrupt_element_type_is_rejected(tmp_path):
    content = bytearray((path := SCANS["matlab-v5"](tmp_path)).read_bytes())
    content[content.index(b"images") + 8] = 14  # the type of the pixel data
    path.write_bytes(content)
    with pytest.raises(ScanError, match="corrupt MATLAB"):
        open_volume(path)
