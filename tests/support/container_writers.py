"""Writers for general-purpose containers. `bscans` is B-scans × rows × columns."""

import zlib

import cv2
import h5py
import nibabel
import nrrd
import numpy as np
import scipy.io
import tifffile

SPACING_MM = (0.0117, 0.003872, 0.125)
"""Lateral, axial and B-scan spacing."""


def write_nifti(path, bscans, spacing=SPACING_MM, unit="mm", image_class=nibabel.Nifti1Image):
    image = image_class(bscans.T, np.diag([*spacing, 1]))
    image.header.set_xyzt_units(unit)
    nibabel.save(image, path)
    return path


def write_metaimage(path, bscans, *, compress=False):
    data = zlib.compress(bscans.tobytes()) if compress else bscans.tobytes()
    is_local = path.suffix == ".mha"
    fields = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryDataByteOrderMSB": bscans.dtype.byteorder == ">",
        "CompressedData": compress,
        "ElementSpacing": " ".join(map(str, SPACING_MM)),
        "DimSize": " ".join(map(str, bscans.shape[::-1])),
        "ElementType": {1: "MET_UCHAR", 2: "MET_USHORT"}[bscans.itemsize],
        "ElementDataFile": "LOCAL" if is_local else f"{path.stem}.raw",
    }
    header = "".join(f"{key} = {value}\n" for key, value in fields.items()).encode()
    path.write_bytes(header + data if is_local else header)
    if not is_local:
        path.with_suffix(".raw").write_bytes(data)
    return path


def write_nrrd(path, bscans, header=None):
    header = header or {"space": "LPS", "space directions": np.diag(SPACING_MM)}
    nrrd.write(str(path), bscans, header, index_order="C")
    return path


def write_matlab_v5(path, *, compress=True, **volumes):
    arrays = {name: np.moveaxis(bscans, 0, -1) for name, bscans in volumes.items()}
    scipy.io.savemat(path, arrays, do_compression=compress)
    return path


def write_matlab_v73(path, **volumes):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, bscans in volumes.items():
            file[name] = np.moveaxis(bscans, 0, -1).T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def write_ome_tiff(path, bscans, **metadata):
    sizes = {f"PhysicalSize{axis}": 1000 * mm for axis, mm in zip("XYZ", SPACING_MM, strict=True)}
    metadata = {"axes": "ZYX", **sizes, **metadata}
    tifffile.imwrite(path, bscans, ome=True, photometric="minisblack", metadata=metadata)
    return path


def write_imagej_tiff(path, bscans, unit="mm"):
    metadata = {"axes": "ZYX", "unit": unit, "spacing": SPACING_MM[2]}
    resolution = 1 / SPACING_MM[0], 1 / SPACING_MM[1]
    tifffile.imwrite(path, bscans, imagej=True, resolution=resolution, metadata=metadata)
    return path


def write_video(path, bscans):
    codec = cv2.VideoWriter.fourcc(*{".avi": "MJPG", ".mp4": "mp4v"}[path.suffix])
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, 5, bscans.shape[:0:-1])
    for image in bscans:
        writer.write(np.dstack([image] * 3))
    writer.release()
    return path
