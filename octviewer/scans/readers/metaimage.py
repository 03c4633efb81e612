"""Reader for ITK's MetaImage: `key = value` lines, then the pixels (.mha) or a file name (.mhd)."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from octviewer.scans.errors import ScanError
from octviewer.scans.readers.arrays import build_grid_volume, load_raw_array, resolve_data_file
from octviewer.scans.signatures import Format
from octviewer.scans.volume import Volume

_MAX_HEADER_SIZE = 2**16
_ELEMENT_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


def open_metaimage(path: Path) -> list[Volume]:
    fields, offset = _read_header(path)

    def get_flag(*keys: str) -> bool:
        return any(fields.get(key, "").upper().startswith(("T", "1")) for key in keys)

    element_type = fields.get("ElementType", "").removesuffix("_ARRAY")
    if element_type not in _ELEMENT_TYPES:
        raise ScanError(f"the MetaImage ElementType {element_type[:20]!r} is not supported")
    if "BinaryData" in fields and not get_flag("BinaryData"):
        raise ScanError("MetaImage pixels stored as text are not supported")
    is_big_endian = get_flag("BinaryDataByteOrderMSB", "ElementByteOrderMSB")
    dtype = np.dtype((">" if is_big_endian else "<") + _ELEMENT_TYPES[element_type])
    shape = tuple(map(int, fields.get("DimSize", "").split()))[::-1]
    spacing = fields.get("ElementSpacing") or fields.get("ElementSize", "")
    spacing_mm = [float(value) for value in spacing.split()][::-1]
    if spacing_mm and len(spacing_mm) != len(shape):
        raise ScanError("corrupt MetaImage: ElementSpacing and DimSize differ in length")
    channel_count = int(fields.get("ElementNumberOfChannels", 1))
    if channel_count > 1:
        shape += (channel_count,)

    data_name = fields["ElementDataFile"]
    if data_name.upper().split()[:1] == ["LIST"] or "%" in data_name:
        raise ScanError("a MetaImage with one data file per B-scan is not supported")
    data_path = path
    if data_name.upper() != "LOCAL":
        data_path = resolve_data_file(path, data_name)
        offset = int(fields.get("HeaderSize", 0))
        if offset == -1:  # the pixels are at the end of the file
            offset = data_path.stat().st_size - dtype.itemsize * math.prod(shape)
    load_array = partial(load_raw_array, data_path, offset, dtype, shape)
    if get_flag("CompressedData"):
        load_array = partial(load_array, "zlib")
    volume = build_grid_volume(
        path, Format.METAIMAGE, load_array, spacing_mm, has_channels=channel_count > 1
    )
    return [volume]


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    """Return the fields and the header size. `ElementDataFile` is always the last field."""
    fields = {}
    with path.open("rb") as file:
        while file.tell() < _MAX_HEADER_SIZE and (line := file.readline(_MAX_HEADER_SIZE)):
            key, _, value = line.decode("utf-8-sig", "surrogateescape").partition("=")
            fields[key.strip()] = value.strip()
            if "ElementDataFile" in fields:
                return fields, file.tell()
    raise ScanError("truncated or corrupt MetaImage: its header has no ElementDataFile")
