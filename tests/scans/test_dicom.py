import logging
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.dataset import FileMetaDataset

from octviewer.scans.errors import ScanError
from octviewer.scans.geometry import calibrate_volume
from octviewer.scans.loading import open_volume
from tests.support.volumes import collect_read_errors, list_scan_names, read_images
from tests.support.writers import (
    ENCODERS,
    build_dataset,
    build_dicom_image,
    build_frame_groups,
    encode_jpeg_2000,
    replace_dicom_frames,
    strip_dicom_preamble,
    update_dicom,
    write_dicom,
)


@pytest.fixture
def path(tmp_path, source):
    return write_dicom(tmp_path / "scan", source)


def set_reference_coordinates(path, traces, orientation):
    scan = dcmread(path)
    for group, trace in zip(scan.PerFrameFunctionalGroupsSequence, traces, strict=True):
        [location] = group.OphthalmicFrameLocationSequence
        location.ReferenceCoordinates = np.ravel(trace).tolist()
        location.OphthalmicImageOrientation = orientation
    scan.save_as(path)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.RLELossless])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_open_dicom_native_or_rle_reads_pixels(tmp_path, source, syntax, scale):
    path = write_dicom(tmp_path / "a", replace(source, bscans=source.bscans * scale), syntax)
    np.testing.assert_array_equal(read_images(open_volume(path)), source.bscans)


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_open_dicom_compressed_reads_valid_and_rejects_corrupt_frames(path, source, syntax):
    streams = list(map(ENCODERS[syntax], source.bscans))
    replace_dicom_frames(path, syntax, streams, fragments_per_frame=2, has_bot=False)
    tolerance = 2 if syntax == uid.JPEGBaseline8Bit else 0
    np.testing.assert_allclose(read_images(open_volume(path)), source.bscans, atol=tolerance)

    replace_dicom_frames(
        path, syntax, [streams[0][:2000], ENCODERS[syntax](source.fundus), bytes(9), streams[3]]
    )
    assert collect_read_errors(open_volume(path)) == {
        0: "truncated image: its compressed data ends early",
        1: "corrupt image: 96×80 pixels, expected 90×70",
        2: "corrupt image: it is not JPEG, JPEG-LS or JPEG 2000",
    }
    replace_dicom_frames(path, syntax, streams[:3])
    with pytest.raises(ScanError, match="contains 3 of its 4 frames"):
        open_volume(path)


def test_open_dicom_12_bit_monochrome1_is_inverted(path, source):
    dim = source.bscans.astype(np.uint16) * 6
    depth = {"BitsAllocated": 16, "BitsStored": 12, "HighBit": 11}
    update_dicom(
        path, PixelData=(4095 - dim).tobytes(), PhotometricInterpretation="MONOCHROME1", **depth
    )
    frame = open_volume(path).read_bscan(1)
    assert frame.white_level == 4095
    np.testing.assert_array_equal(frame.values, dim[1])


def test_open_dicom_zeiss_scrambled_reports_cause(path, source):
    streams = [np.frombuffer(encode_jpeg_2000(image), np.uint8).copy() for image in source.bscans]
    update_dicom(path, Manufacturer="Carl Zeiss Meditec")
    replace_dicom_frames(path, uid.JPEG2000Lossless, streams)
    assert not collect_read_errors(open_volume(path))
    for stream in streams:
        stream[::7] ^= 0x5A
    replace_dicom_frames(path, uid.JPEG2000Lossless, streams)
    with pytest.raises(ScanError, match="Zeiss scrambles"):
        open_volume(path)


@pytest.mark.parametrize(
    ("elements", "cause"),
    [
        ({"NumberOfFrames": 2_000_000_000}, "contains 4 of its 2000000000 frames"),
        ({"NumberOfFrames": 3}, "contains 4 of its 3 frames"),
        ({"Rows": 6000, "Columns": 6000}, "contains 0 of"),
        ({"Rows": 65535, "Columns": 65535}, "too large"),
    ],
)
def test_open_dicom_inconsistent_header_is_rejected(path, elements, cause):
    update_dicom(path, **elements)
    with pytest.raises(ScanError, match=cause):
        open_volume(path)


@pytest.mark.parametrize("length", [144, 600, -1])
def test_open_dicom_truncated_is_listed_and_rejected(path, length):
    path.write_bytes(path.read_bytes()[:length])
    assert path.name in list_scan_names(path.parent)
    with pytest.raises(ScanError, match="truncated"):
        open_volume(path)


def test_open_dicom_oversized_length_allocates_no_memory(path):
    update_dicom(path, TextValue="text")
    path.write_bytes(path.read_bytes().replace(b"\4\0\0\0text", b"\0\0\0\xf0text"))
    tracemalloc.start()
    with pytest.raises(ScanError, match="corrupt"):
        open_volume(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6


def test_open_dicom_malformed_identifiers_are_not_logged(path, caplog, recwarn):
    caplog.set_level(logging.DEBUG)
    update_dicom(path, PatientName="N" * 60)
    content = path.read_bytes().replace(b"<\0" + b"N" * 60, b"F\0" + b"N" * 70)
    path.write_bytes(content.replace(b"19600203", b"3 Feb 60"))
    patient = open_volume(path).patient
    assert (patient.family_name, patient.born) == ("N" * 70, None)
    assert (caplog.text, recwarn.list) == ("", [])


def test_open_dicom_per_frame_groups_give_geometry(path):
    groups = build_frame_groups(
        PixelMeasuresSequence=[{"PixelSpacing": [0.002, 0.01]}] * 4,
        PlanePositionSequence=[{"ImagePositionPatient": [-3, 0, z]} for z in range(4)],
        PlaneOrientationSequence=[{"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}] * 4,
        FrameAnatomySequence=[{"FrameLaterality": "R"}] * 4,
    )
    update_dicom(path, PerFrameFunctionalGroupsSequence=groups, ImageLaterality="")
    volume = open_volume(path)
    assert (volume.axial_um, volume.lateral_um, volume.laterality) == (2, 10, "OD")
    np.testing.assert_allclose(volume.scan_lines, [[(0, y), (0.9, y)] for y in (3, 2, 1, 0)])


def test_open_dicom_radial_or_circular_coordinates_set_pattern(path, source):
    def get_circle_points(angles):
        return (40, 48) + 20 * np.stack([np.sin(angles), np.cos(angles)], axis=-1)

    set_reference_coordinates(
        path, get_circle_points(np.add.outer([0, 0.7, 1.4, 2.1], [0, np.pi])), "LINEAR"
    )
    assert open_volume(path).pattern == "radial"
    set_reference_coordinates(
        path, [get_circle_points(np.arange(90) * np.pi / 45)] * 4, "NONLINEAR"
    )
    volume = open_volume(path)
    assert volume.pattern == "circle"
    expected_mm = np.multiply([(68, 40), (48, 40)], source.fundus_pixel_mm)
    np.testing.assert_allclose(volume.scan_lines[0], expected_mm, atol=1e-4)


def test_open_dicom_fundus_alone_has_no_spacing(path):
    fundus = path.with_name("scan-fundus")
    assert list_scan_names(fundus) == [fundus.name]
    assert open_volume(fundus).axial_um is None
    assert open_volume(path).read_fundus
    fundus.unlink()
    assert (open_volume(path).read_fundus, open_volume(path).scan_lines) == (None, None)


@pytest.mark.parametrize("order", [1, -1])
def test_open_dicom_missing_fundus_keeps_order(path, order):
    set_reference_coordinates(
        path, [(row, 0, row, 90) for row in (10, 30, 50, 70)[::order]], "LINEAR"
    )
    path.with_name("scan-fundus").unlink()
    lines = calibrate_volume(open_volume(path), slice_um=1000).scan_lines
    assert [line.start_mm[1] for line in lines] == [0, 1, 2, 3][::order]


def test_open_dicom_single_frame_files_form_one_volume(path, source):
    scan = dcmread(path)
    path.unlink()
    groups = list(scan.PerFrameFunctionalGroupsSequence)
    for number, name in enumerate("dbca"):
        scan.set_pixel_data(source.bscans[number], "MONOCHROME2", 8)
        scan.InstanceNumber, scan.PerFrameFunctionalGroupsSequence = number + 1, [groups[number]]
        scan.save_as(path.with_name(name))
    shutil.copy(path.with_name("b"), path.with_name("b copy"))
    assert list_scan_names(path.parent) == ["d"]
    volume = open_volume(path.with_name("d"))
    assert [file.name for file in volume.bscan_paths] == list("dbca")
    np.testing.assert_array_equal(read_images(volume), source.bscans)
    np.testing.assert_allclose(volume.scan_lines, source.scan_lines, atol=1e-5)

    path.with_name("c").unlink()
    missing = collect_read_errors(open_volume(path.with_name("d")))
    assert missing == {2: "instance 3 of the DICOM series is missing or corrupt"}


@pytest.mark.parametrize(
    ("sop_class", "cause"),
    [(uid.MediaStorageDirectoryStorage, "DICOMDIR"), (uid.EncapsulatedPDFStorage, "PDF")],
)
def test_find_scans_dicom_document_skipped_unless_specified(tmp_path, sop_class, cause):
    document = build_dataset(Modality="OPT")
    document.file_meta = FileMetaDataset()
    document.file_meta.MediaStorageSOPClassUID = sop_class
    document.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
    document.save_as(path := tmp_path / "a", implicit_vr=True, enforce_file_format=True)
    assert (list_scan_names(tmp_path), list_scan_names(path)) == ([], ["a"])
    with pytest.raises(ScanError, match=cause):
        open_volume(path)


def test_find_scans_exported_capture_is_skipped(tmp_path, source):
    for manufacturer in ("octviewer", "other"):
        image = build_dicom_image(source, uid.SecondaryCaptureImageStorage, source.bscans[0], "1.2")
        image.Manufacturer, image.Modality, image.PixelSpacing = manufacturer, "OPT", [0.26, 0.26]
        image.save_as(tmp_path / manufacturer, enforce_file_format=True)
    assert list_scan_names(tmp_path) == ["other"]
    assert open_volume(tmp_path / "other").axial_um is None
    np.testing.assert_array_equal(read_images(open_volume(tmp_path / "other")), source.bscans[:1])


@pytest.mark.parametrize("options", [{}, {"is_implicit": False}, {"keep_meta": True}], ids=str)
def test_open_dicom_without_preamble_is_read(path, source, options):
    strip_dicom_preamble(path, **options)
    assert list_scan_names(path.parent) == [path.name]
    assert open_volume(path).axial_um == source.axial_um
    np.testing.assert_array_equal(read_images(open_volume(path)), source.bscans)
