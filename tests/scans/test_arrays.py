"""HDF5, .npy and directories of bscans."""

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_scan, open_volume
from tests.support.volumes import collect_read_errors, list_scan_names, read_images

CONVERSIONS = {
    "bytes": lambda bscans: bscans,
    "one image": lambda bscans: bscans[0],
    "floats": lambda bscans: bscans / 255,
    "big-endian": lambda bscans: (bscans * np.uint16(257)).astype(">u2"),
    "column-major": np.asfortranarray,
    "color": lambda bscans: np.stack([bscans] * 3, axis=-1),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_open_array_any_dtype_or_layout_reads_pixels(tmp_path, source, convert):
    np.save(tmp_path / "a.npy", array := convert(source.bscans))
    with h5py.File(tmp_path / "b", "w") as file:
        file.create_dataset("eye/scan", data=array, compression="gzip")
    for name in ("a.npy", "b"):
        volume = open_volume(tmp_path / name)
        np.testing.assert_array_equal(
            read_images(volume), source.bscans[: 1 if array.ndim == 2 else 4]
        )
        assert (volume.laterality, volume.axial_um, volume.lateral_um) == (None, None, None)


def test_open_hdf5_multiple_datasets_keep_own_attributes(tmp_path, source):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update(
            {"v10": source.bscans[:2], "v2": source.bscans, "fundus": source.fundus, "id": 3}
        )
        file["again"] = h5py.SoftLink("/v2")
        file.attrs["axial_um"] = 2
        file["v10"].attrs.update(eye=np.bytes_("OD"), lateral_um=[11.5])
    actual = [(v.bscan_count, v.laterality, v.axial_um, v.lateral_um) for v in open_scan(path)]
    assert actual == [(4, None, 2, None), (2, "OD", 2, 11.5)]


def write_external_link(file, outside, shape):
    file["scan"] = h5py.ExternalLink(outside, "scan")
    file["soft"] = h5py.SoftLink("/scan")


def write_virtual_dataset(file, outside, shape):
    layout = h5py.VirtualLayout(shape, "u1")
    layout[:] = h5py.VirtualSource(outside, "scan", shape)
    file.create_virtual_dataset("scan", layout)


def write_external_storage(file, outside, shape):
    file.create_dataset("scan", shape, "u1", external=outside)


@pytest.mark.parametrize(
    "write", [write_external_link, write_virtual_dataset, write_external_storage]
)
def test_open_hdf5_external_data_is_rejected(tmp_path, source, write):
    with h5py.File(outside := tmp_path / "outside", "w") as file:
        file["scan"] = source.bscans
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        write(file, str(outside), source.bscans.shape)
    with pytest.raises(ScanError, match="in other files"):
        open_scan(path)


@pytest.mark.parametrize("chunks", [None, (1, 5000, 5000)])
def test_open_hdf5_unwritten_dataset_is_rejected(tmp_path, chunks):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("scan", (9000, 5000, 5000), "f8", chunks=chunks)
    with pytest.raises(ScanError, match="not all written"):
        open_scan(path)


def test_find_scans_unrelated_arrays_skipped_and_corrupt_listed(tmp_path, source):
    for name in ("maps.h5", "truth.h5", "scans.h5", "short.h5", "weights.h5"):
        with h5py.File(tmp_path / name, "w") as file:
            file["0"] = np.zeros((3, 3, 8)) if name == "weights.h5" else source.bscans
    np.save(tmp_path / "objects.npy", np.empty((70, 90), object))
    np.save(tmp_path / "short.npy", source.bscans)
    for path in tmp_path.glob("short.*"):
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(ScanError, match="truncated"):
            open_scan(path)
    assert list_scan_names(tmp_path) == ["short.h5", "short.npy"]
    assert open_volume(tmp_path / "scans.h5").bscan_count == 4
    with pytest.raises(ScanError, match="type object"):
        open_scan(tmp_path / "objects.npy")


def test_find_scans_with_stacks_yields_directory(tmp_path, source):
    (directory := tmp_path / "eye").mkdir()
    for number, image in zip((1, 2, 10, 11), source.bscans, strict=True):
        Image.fromarray(image).save(directory / f"s{number}.png")
    tifffile.imwrite(directory / "pages.tif", source.bscans[:2])
    Image.fromarray(source.fundus).save(tmp_path / "lone.png")
    assert len(list_scan_names(tmp_path)) == 6
    assert list_scan_names(tmp_path, stacks=True) == ["eye", "pages.tif", "lone.png"]
    np.testing.assert_array_equal(read_images(open_volume(directory)), source.bscans)

    Image.fromarray(source.fundus).save(directory / "s4.png")
    (directory / "s3.png").touch()
    assert collect_read_errors(open_volume(directory)) == {
        2: "s3.png: empty file",
        3: "s4.png: 96×80 pixels, in a volume of 90×70",
        **{number - 1: f"the image numbered {number} is missing" for number in range(5, 10)},
    }
