"""NIfTI, MetaImage, NRRD, MATLAB, OME and ImageJ TIFF, and video."""

import json
from functools import partial
from itertools import permutations

import nibabel
import numpy as np
import pytest
import scipy.io
import tifffile

from octviewer.scans.discovery import open_volumes
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_scan, open_volume
from tests.support.commands import run_command
from tests.support.container_writers import (
    SPACING_MM,
    write_imagej_tiff,
    write_matlab_v5,
    write_matlab_v73,
    write_metaimage,
    write_nifti,
    write_nrrd,
    write_ome_tiff,
    write_video,
)
from tests.support.volumes import list_scan_names, read_images

SPACING_UM = (11.7, 3.872, 125)
WRITERS = {
    "a.nii": write_nifti,
    "a.nii.gz": write_nifti,
    "micron.nii": partial(write_nifti, spacing=SPACING_UM, unit="micron"),
    "version-2.nii": partial(write_nifti, image_class=nibabel.Nifti2Image),
    "pair.hdr": partial(write_nifti, image_class=nibabel.Nifti1Pair),
    "a.mhd": write_metaimage,
    "a.mha": write_metaimage,
    "zlib.mha": partial(write_metaimage, compress=True),
    "big-endian.mhd": lambda path, bscans: write_metaimage(
        path, (bscans * np.uint16(257)).astype(">u2")
    ),
    "a.nrrd": write_nrrd,
    "a.nhdr": write_nrrd,
    "units.nrrd": partial(write_nrrd, header={"spacings": SPACING_UM, "units": ["um"] * 3}),
    "a.ome.tif": write_ome_tiff,
    "nm.ome.tif": partial(write_ome_tiff, PhysicalSizeY=3872, PhysicalSizeYUnit="nm"),
    "imagej.tif": write_imagej_tiff,
}


def get_spacing(volume):
    return volume.lateral_um, volume.axial_um, volume.slice_um


@pytest.mark.parametrize("name", WRITERS)
def test_open_container_with_spacing_round_trips(tmp_path, layered_bscans, name):
    WRITERS[name](tmp_path / name, layered_bscans)
    [volume] = open_volumes(tmp_path)
    np.testing.assert_array_equal(read_images(volume), layered_bscans)
    assert get_spacing(volume) == pytest.approx(SPACING_UM)
    assert volume.bottom_first is None


@pytest.mark.parametrize("axes", list(permutations(range(3))), ids=str)
@pytest.mark.parametrize("has_spacing", [True, False])
def test_open_nifti_any_axis_order_is_upright(tmp_path, layered_bscans, axes, has_spacing):
    spacing = np.take(SPACING_MM[::-1], axes)[::-1] if has_spacing else (1, 1, 1)
    volume = open_volume(write_nifti(tmp_path / "a.nii", layered_bscans.transpose(axes), spacing))
    np.testing.assert_array_equal(read_images(volume), layered_bscans)
    assert get_spacing(volume) == (pytest.approx(SPACING_UM) if has_spacing else (None,) * 3)


@pytest.mark.parametrize("write", [write_matlab_v5, write_matlab_v73])
def test_open_matlab_annotated_volume_reads_only_images(tmp_path, layered_bscans, write):
    fluid = np.where(layered_bscans > 140, 1.0, np.nan)
    boundaries = layered_bscans * 1.5
    write(tmp_path / "a.mat", manualFluid1=fluid, images=layered_bscans, layerMaps=boundaries)
    [volume] = open_volumes(tmp_path)
    np.testing.assert_array_equal(read_images(volume), layered_bscans)
    assert get_spacing(volume) == (None,) * 3


def test_open_matlab_struct_with_bscans_first_is_read(tmp_path, layered_bscans):
    scipy.io.savemat(path := tmp_path / "a.mat", {"age": 70, "scan": {"oct": layered_bscans}})
    np.testing.assert_array_equal(read_images(open_volume(path)), layered_bscans)


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_open_matlab_cell_array_has_a_volume_per_element(tmp_path, layered_bscans, version):
    elements = [layered_bscans, layered_bscans[::-1]]
    if version == "5":
        cells = np.empty(2, object)
        cells[:] = [np.moveaxis(bscans, 0, -1) for bscans in elements]
        scipy.io.savemat(tmp_path / "a.mat", {"visits": cells})
    else:
        write_matlab_v73(tmp_path / "a.mat", **{"#refs#/b": elements[0], "#refs#/c": elements[1]})
    np.testing.assert_array_equal(list(map(read_images, open_volumes(tmp_path))), elements)


def test_find_scans_label_masks_are_skipped(tmp_path, layered_bscans):
    write_metaimage(tmp_path / "oct.mhd", layered_bscans)
    write_metaimage(tmp_path / "reference.mhd", np.zeros_like(layered_bscans))
    write_nifti(tmp_path / "b.nii.gz", layered_bscans // 64)
    write_nrrd(tmp_path / "c.nrrd", (layered_bscans > 99) * np.uint8(255))
    np.save(tmp_path / "d_mask.npy", layered_bscans // 50 * 50)
    assert list_scan_names(tmp_path) == ["oct.mhd"]
    with pytest.raises(ScanError, match="label mask"):
        open_scan(tmp_path / "b.nii.gz")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mha", "zlib.mha", "a.nrrd"])
def test_open_container_truncated_is_listed_and_rejected(tmp_path, layered_bscans, name):
    path = WRITERS[name](tmp_path / name, layered_bscans)
    path.write_bytes(path.read_bytes()[:-99])
    assert list_scan_names(tmp_path) == [name]
    with pytest.raises(ScanError, match="truncated"):
        open_scan(path)


@pytest.mark.parametrize(("name", "data_name"), [("a.mhd", "a.raw"), ("a.nhdr", "a.raw.gz")])
def test_open_detached_header_reads_only_own_directory(tmp_path, layered_bscans, name, data_name):
    (directory := tmp_path / "scan").mkdir()
    path = WRITERS[name](directory / name, layered_bscans)
    (directory / data_name).rename(tmp_path / data_name)
    path.write_text(path.read_text().replace(data_name, f"../{data_name}"))
    with pytest.raises(ScanError, match=f"{data_name} is missing"):
        open_scan(path)
    (directory / data_name).symlink_to(tmp_path / data_name)
    with pytest.raises(ScanError, match="outside the header's directory"):
        open_scan(path)


def test_open_tiff_placeholder_spacing_is_unknown(tmp_path, layered_bscans):
    write_imagej_tiff(tmp_path / "a.tif", layered_bscans, unit="inch")
    write_ome_tiff(tmp_path / "b.tif", layered_bscans, PhysicalSizeX=352.78, PhysicalSizeY=352.78)
    inches, screen = open_volumes(tmp_path)
    assert get_spacing(inches) == get_spacing(screen) == (None,) * 3
    assert "placeholder" in screen.notes[0]


def test_open_ome_tiff_multiple_images_are_separate_volumes(tmp_path, layered_bscans):
    with tifffile.TiffWriter(path := tmp_path / "a.tif", ome=True) as writer:
        for count, size_um in ((3, 3.9), (2, 2.6)):
            metadata = {"axes": "ZYX", "PhysicalSizeY": size_um}
            writer.write(layered_bscans[-count:], photometric="minisblack", metadata=metadata)
    first, second = open_scan(path)
    assert (first.axial_um, second.axial_um, second.first_frame) == (3.9, 2.6, 3)
    np.testing.assert_array_equal(read_images(second), layered_bscans[1:])


@pytest.mark.parametrize("name", ["a.avi", "a.mp4"])
def test_open_video_reads_frames_and_rejects_truncation(tmp_path, layered_bscans, name):
    path = write_video(tmp_path / name, layered_bscans)
    [volume] = open_volumes(tmp_path)
    profiles = read_images(volume).mean(axis=2)
    np.testing.assert_allclose(profiles, layered_bscans.mean(axis=2), atol=8)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ScanError, match="truncated"):
        open_scan(path)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.E2E", "not Heidelberg .e2e"), ("a.nii.gz", "not NIfTI"), ("a.oct", "not supported")],
)
def test_find_scans_unrecognized_scan_extension_reports_cause(tmp_path, name, cause):
    (tmp_path / name).write_bytes(bytes(999))
    assert list_scan_names(tmp_path) == [name]
    with pytest.raises(ScanError, match=cause):
        open_scan(tmp_path / name)


def test_info_real_field_cases_match_expected_values(real_data, capsys):
    cases = list((real_data / "field_cases").iterdir())
    assert cases
    for case in cases:
        expected = json.loads((case / "expected.json").read_text())
        assert not run_command("info", case / "input", *expected.pop("options", []))
        [actual] = json.loads(capsys.readouterr().out)
        assert {key: actual[key] for key in expected} == expected, case.name
