"""A small valid file of each kind that octviewer parses. Each writer returns the file to mutate."""

import shutil
from functools import partial
from itertools import count
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import tifffile
from pydicom import dcmread, uid

from octviewer.core.resources import list_shipped
from octviewer.inference.bundle import CARD_FILE, ONNX_FILE, WEIGHTS_FILE
from tests.scans.test_vendor_formats import CIRRUS
from tests.support.container_writers import (
    write_imagej_tiff,
    write_matlab_v5,
    write_matlab_v73,
    write_metaimage,
    write_nifti,
    write_nrrd,
    write_ome_tiff,
    write_video,
)
from tests.support.writers import (
    ENCODERS,
    SyntheticVolume,
    build_e2e_series,
    build_frame_groups,
    replace_dicom_frames,
    strip_dicom_preamble,
    update_dicom,
    write_dicom,
    write_e2e,
    write_heyex_xml,
    write_topcon,
    write_vol,
)

BSCANS = np.stack([np.full((64, 72), gray, np.uint8) for gray in (90, 150, 210)])
VOLUME = SyntheticVolume(BSCANS, np.full((64, 64), 120, np.uint8), margin_mm=0.1)


def _write_dicom(directory, syntax=uid.ExplicitVRLittleEndian):
    with patch("secrets.randbelow", side_effect=count(1)):  # the same UIDs every time
        return write_dicom(directory / "scan", VOLUME, syntax)


def _write_compressed_dicom(directory, syntax, **options):
    replace_dicom_frames(
        path := _write_dicom(directory), syntax, map(ENCODERS[syntax], BSCANS), **options
    )
    return path


def _write_dicom_in_patient(directory):
    groups = build_frame_groups(
        PlanePositionSequence=[{"ImagePositionPatient": [0, 0, z]} for z in (0.5, 0, -0.5)],
        PlaneOrientationSequence=[{"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}] * 3,
    )
    update_dicom(path := _write_dicom(directory), PerFrameFunctionalGroupsSequence=groups)
    return path


def _write_dicom_files(directory):
    scan = dcmread(_write_dicom(directory))
    for number, group in enumerate(list(scan.PerFrameFunctionalGroupsSequence)):
        scan.InstanceNumber, scan.SOPInstanceUID, scan.NumberOfFrames = number, f"1.{number}", 1
        scan.PerFrameFunctionalGroupsSequence, scan.PixelData = [group], BSCANS[number].tobytes()
        scan.save_as(directory / f"scan{number or ''}")
    return directory / "scan"


def _write_e2e(directory):
    stored = BSCANS.astype(np.uint16) * 257
    return write_e2e(
        directory / "scan",
        list(build_e2e_series(1, 7, b"L", stored, VOLUME.fundus, VOLUME.scan_lines)),
    )


def _write_hdf5(directory, **storage):
    with h5py.File(path := directory / "scan", "w") as file:
        for name, images in {"volume": BSCANS, "fundus": VOLUME.fundus}.items():
            file.create_dataset(name, data=images, **storage)
        file.attrs.update(axial_um=3.9, lateral_um=11.5, slice_um=120, eye="OD")
    return path


def _write_npy(directory):
    np.save(path := directory / "scan.npy", BSCANS / np.float32(255))
    return path


def _write_tiff(directory, images=BSCANS, photometric="minisblack", **options):
    tifffile.imwrite(path := directory / "scan", images, photometric=photometric, **options)
    return path


def _write_file(name, content, directory):
    (directory / name).write_bytes(content.read_bytes() if isinstance(content, Path) else content)
    return directory / name


def _write_card(directory):
    for name in (WEIGHTS_FILE, ONNX_FILE):
        (directory / name).touch()
    return Path(shutil.copy(Path(__file__).parents[1] / "released/bundle-1" / CARD_FILE, directory))


SCANS = {
    "heyex": lambda directory: write_heyex_xml(directory, VOLUME),
    "vol": lambda directory: write_vol(directory / "scan", VOLUME),
    "dicom": _write_dicom,
    "dicom-in-patient": _write_dicom_in_patient,
    "dicom-files": _write_dicom_files,
    "dicom-rle": partial(_write_dicom, syntax=uid.RLELossless),
    "dicom-jpeg": partial(_write_compressed_dicom, syntax=uid.JPEGLosslessSV1),
    "dicom-jpeg-ls": partial(_write_compressed_dicom, syntax=uid.JPEGLSLossless, has_bot=False),
    "dicom-jpeg-2000": partial(
        _write_compressed_dicom, syntax=uid.JPEG2000Lossless, has_bot=False, fragments_per_frame=2
    ),
    "img": partial(_write_file, f"{CIRRUS}_cube_z.img", b"\x5a" * (3 * 1024 * 64)),
    "hdf5": _write_hdf5,
    "hdf5-gzip": partial(_write_hdf5, compression="gzip"),
    "npy": _write_npy,
    "tiff": _write_tiff,
    "tiff-strips": partial(_write_tiff, compression="lzw", rowsperstrip=16),
    "tiff-tiles": partial(
        _write_tiff,
        images=np.stack([BSCANS] * 3, -1),
        photometric="rgb",
        tile=(32, 48),
        compression=8,
    ),
    "tiff-ome": lambda directory: write_ome_tiff(directory / "scan", BSCANS),
    "tiff-imagej": lambda directory: write_imagej_tiff(directory / "scan", BSCANS),
    "dicom-no-preamble": lambda directory: strip_dicom_preamble(_write_dicom(directory)),
    "e2e": _write_e2e,
    "fda": lambda directory: write_topcon(directory / "scan", b"FDA", BSCANS),
    "fds": lambda directory: write_topcon(directory / "scan", b"FDS", BSCANS),
    "nifti": lambda directory: write_nifti(directory / "scan.nii", BSCANS),
    "nifti-gzip": lambda directory: write_nifti(directory / "scan.nii.gz", BSCANS),
    "mhd": lambda directory: write_metaimage(directory / "scan.mhd", BSCANS),
    "mha-zlib": lambda directory: write_metaimage(directory / "a.mha", BSCANS, compress=True),
    "nrrd": lambda directory: write_nrrd(directory / "scan.nhdr", BSCANS),
    "matlab-v5": lambda directory: write_matlab_v5(directory / "a", compress=False, images=BSCANS),
    "matlab-zlib": lambda directory: write_matlab_v5(directory / "a", images=BSCANS),
    "matlab-v73": lambda directory: write_matlab_v73(directory / "scan.mat", images=BSCANS),
    "avi": lambda directory: write_video(directory / "scan.avi", BSCANS),
    "mp4": lambda directory: write_video(directory / "scan.mp4", BSCANS),
}
TEXT_HEADERS = ("heyex", "mhd", "nrrd")

_LABELS = b'Study 4\nfile,label,split,patient\na.png,CNV,train,7\n"b, c.png",normal,test,8\n'
TEXTS = {
    "labels": partial(_write_file, "labels.csv", _LABELS),
    "recipe": partial(_write_file, "recipe.toml", list_shipped("recipe")["physiospeck"]),
    "preset": partial(_write_file, "preset.toml", list_shipped("preset")["cirrus"]),
    "card": _write_card,
}
