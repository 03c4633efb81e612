"""Reader for MATLAB files, v5 to v7 and v7.3: each numeric array of B-scans is a volume."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from octviewer.scans.errors import NoScansError, ScanError
from octviewer.scans.pixels import MIN_SIDE
from octviewer.scans.readers.arrays import (
    EXPECTED_SHAPE,
    MAX_DECODED_BYTES,
    build_grid_volume,
    check_decoded_size,
    decode_cached,
    has_annotation_name,
)
from octviewer.scans.signatures import Format
from octviewer.scans.volume import Volume

_HEADER_SIZE = 128
_MATRIX_TYPE = 14
_COMPRESSED_TYPE = 15
_VALUE_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_CELL_CLASS = 1
_STRUCT_CLASS = 2
_NUMERIC_CLASSES = range(6, 16)


def open_matlab(path: Path) -> list[Volume]:
    """Single images are returned only if the file has no volume."""
    volumes = {}
    for name in decode_cached(_read_arrays, path):
        with suppress(NoScansError):
            load_array = partial(_load_array, path, name)
            volumes[name] = build_grid_volume(path, Format.MATLAB, load_array, name=name)
    # In v7.3, the elements of cell arrays are in `#refs#`, without their variable's name.
    scans = [
        volume
        for name, volume in volumes.items()
        if not (has_annotation_name(name) or "#refs#" in name)
    ]
    if not (scans := scans or list(volumes.values())):
        raise NoScansError(f"no B-scans in the MATLAB file: they need {EXPECTED_SHAPE}")
    return [volume for volume in scans if volume.bscan_count > 1] or scans


def _load_array(path: Path, name: str) -> np.ndarray:
    """MATLAB's convention is rows × columns × B-scans."""
    array = decode_cached(_read_arrays, path)[name]
    if array.ndim != 3 or len(array) < min(0.6 * min(array.shape[1:]), array.shape[2]):
        return array
    return np.moveaxis(array, 2, 0)


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays that are large enough for B-scans, with their axes in MATLAB's order."""
    with path.open("rb") as file:
        is_hdf5 = file.read(10) == b"MATLAB 7.3"
    return dict(_read_v73(path) if is_hdf5 else _read_v5(path))


def _read_v5(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Parsed here, since `scipy.io.loadmat` crashes the process on a corrupt element type."""
    check_decoded_size(total_size := path.stat().st_size)
    data = memoryview(path.read_bytes())
    byte_order = ">" if bytes(data[_HEADER_SIZE - 2 : _HEADER_SIZE]) == b"MI" else "<"
    for element_type, payload in _split_elements(data[_HEADER_SIZE:], byte_order):
        if element_type == _COMPRESSED_TYPE:
            decompressor = zlib.decompressobj()
            inflated = decompressor.decompress(payload, MAX_DECODED_BYTES)
            check_decoded_size(total_size := total_size + len(inflated))
            if not decompressor.eof:
                raise ScanError("truncated MATLAB file: its compressed data ends early")
            [(element_type, payload)] = _split_elements(memoryview(inflated), byte_order)
        if element_type == _MATRIX_TYPE:
            yield from _parse_matrix(payload, byte_order)


def _split_elements(data: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    """Yield the type and payload of each data element (MAT-File Format, chapter 1)."""
    offset = 0
    while offset + 8 <= len(data):
        element_type, size = struct.unpack_from(f"{byte_order}2I", data, offset)
        start = offset + 8
        offset = start + size + (0 if element_type == _COMPRESSED_TYPE else -size % 8)
        if element_type >> 16:  # the small format packs size, type and payload into 8 bytes
            size, element_type = divmod(element_type, 2**16)
            offset = start
            start -= 4
        if start + size > len(data):
            raise ScanError("truncated or corrupt MATLAB file: a data element ends early")
        yield element_type, data[start : start + size]


def _parse_matrix(
    data: memoryview, byte_order: str, field_path: str = ""
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a real numeric array, or those in a struct's fields or a cell array."""
    elements = list(_split_elements(data, byte_order))
    if len(elements) < 4:  # an empty array
        return
    (_, flags), (_, dimensions), (_, stored_name), (value_type, values), *rest = elements
    name = field_path or bytes(stored_name).decode("latin-1")
    array_class = struct.unpack_from(f"{byte_order}I", flags)[0] & 0xFF
    if array_class == _STRUCT_CLASS and len(rest) > 1:
        [name_size] = struct.unpack(f"{byte_order}i", values)
        field_names = np.frombuffer(rest[0][1], f"S{name_size}").astype(str)
        for index, (_, field) in enumerate(rest[1:]):
            element, field_index = divmod(index, len(field_names))
            yield from _parse_matrix(
                field, byte_order, f"{name}({element}).{field_names[field_index]}"
            )
    elif array_class == _CELL_CLASS:
        for index, (_, cell) in enumerate(elements[3:]):
            yield from _parse_matrix(cell, byte_order, f"{name}{{{index}}}")
    elif array_class in _NUMERIC_CLASSES and not rest:  # a complex array has a second part
        shape = tuple(np.frombuffer(dimensions, f"{byte_order}i4").tolist())
        dtype = np.dtype(byte_order + _VALUE_TYPES[value_type])
        if _is_candidate(shape, dtype):
            yield name, np.frombuffer(values, dtype).reshape(shape, order="F").squeeze()


def _read_v73(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    from octviewer.scans.readers import hdf5  # slow to import

    total_size = 0
    with hdf5.open_checked(path) as file:
        for dataset in hdf5.list_datasets(file):
            if _is_candidate(dataset.shape or (), dataset.dtype):
                hdf5.check_storage(dataset, path.stat().st_size)
                check_decoded_size(total_size := total_size + dataset.nbytes)
                yield dataset.name, dataset[...].T.squeeze()  # HDF5 stores the axes reversed


def _is_candidate(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    return dtype.kind in "uif" and sum(side >= MIN_SIDE for side in shape) >= 2
