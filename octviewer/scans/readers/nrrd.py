"""Reader for NRRD: .nrrd, or a detached .nhdr header with its data file."""

import math
from functools import partial
from pathlib import Path

import nrrd
import numpy as np

from octviewer.scans.header_fields import convert_to_mm
from octviewer.scans.readers.arrays import (
    build_grid_volume,
    check_decoded_size,
    decode_cached,
    resolve_data_file,
)
from octviewer.scans.signatures import Format
from octviewer.scans.volume import Volume


def open_nrrd(path: Path) -> list[Volume]:
    with np.errstate(invalid="raise"):  # a size that is not a finite number
        header = nrrd.read_header(str(path))
    sizes = header["sizes"].tolist()
    check_decoded_size(math.prod(sizes))
    kinds = header.get("kinds") or [""]
    has_channels = len(sizes) == 4 or "color" in kinds[0].lower() or kinds[0] == "vector"
    if "space directions" in header:
        spacing = [math.hypot(*direction) for direction in header["space directions"]]
        units = header.get("space units", [])[:1] * len(sizes)
    else:
        spacing = list(header.get("spacings", []))
        units = header.get("units", [])
    spacing_mm = list(map(convert_to_mm, spacing, units or ["mm"] * len(sizes)))[has_channels:]
    data_name = header.get("data file") or header.get("datafile")
    data_path = resolve_data_file(path, data_name) if data_name else path
    load_array = partial(decode_cached, _decode_nrrd, data_path, path, repr(header))
    volume = build_grid_volume(
        path, Format.NRRD, load_array, spacing_mm[::-1], has_channels=has_channels
    )
    return [volume]


def _decode_nrrd(data_path: Path, header_path: Path, _header_key: str) -> np.ndarray:
    with header_path.open("rb") as file:
        header = nrrd.read_header(file)
        header.pop("datafile", None)
        if data_path != header_path:
            header["data file"] = str(data_path.absolute())
        return nrrd.read_data(header, file, index_order="C")
