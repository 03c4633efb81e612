"""Reader for NIfTI-1 and NIfTI-2: .nii, .nii.gz, or a .hdr file with its .img."""

import gzip
from functools import partial
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header

from octviewer.scans.readers.arrays import build_grid_volume, load_raw_array, resolve_data_file
from octviewer.scans.signatures import GZIP_MAGIC, Format
from octviewer.scans.volume import Volume

_UNIT_MASK = 7
_UNITS_MM = {1: 1000, 3: 0.001}  # meters and micrometers; the default is millimeters


def open_nifti(path: Path) -> list[Volume]:
    with path.open("rb") as file:
        is_compressed = file.read(2) == GZIP_MAGIC
    with gzip.open(path) if is_compressed else path.open("rb") as stream:
        data = stream.read(Nifti2Header.sizeof_hdr)
    header_class = Nifti2Header if data[4:7] in (b"n+2", b"ni2") else Nifti1Header
    header = header_class(data[: header_class.sizeof_hdr], check=False)
    data_path = path
    if header["magic"].item().startswith(b"ni"):
        extension = ".img.gz" if is_compressed else ".img"
        data_path = resolve_data_file(path, Path(path.name.removesuffix(".gz")).stem + extension)
    shape = header.get_data_shape()
    if set(shape[3:]) == {1}:
        shape = shape[:3]
    dtype = header.get_data_dtype()
    channels = (len(dtype.names),) if dtype.names else ()  # RGB and RGBA are structured types
    load_array = partial(
        load_raw_array,
        data_path,
        header.get_data_offset(),
        np.dtype(np.uint8) if channels else dtype,
        shape[::-1] + channels,
        "gzip" if is_compressed else None,
    )
    unit_mm = _UNITS_MM.get(int(header["xyzt_units"]) & _UNIT_MASK, 1)
    spacing_mm = [abs(zoom) * unit_mm for zoom in header["pixdim"][1 : len(shape) + 1].tolist()]
    volume = build_grid_volume(
        path, Format.NIFTI, load_array, spacing_mm[::-1], has_channels=bool(channels)
    )
    return [volume]
