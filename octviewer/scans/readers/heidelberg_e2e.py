"""Reader for Heidelberg's .e2e: a linked list of directories that index the chunks of each series.

The format is undocumented. The layouts follow the descriptions by uocte and LibE2E.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from octviewer.scans import geometry, header_fields
from octviewer.scans.errors import ScanError
from octviewer.scans.pixels import build_linear_bscan, check_frame_count, check_image_size
from octviewer.scans.readers.binary import BoundedFile, Record, RecordLayout, read_array
from octviewer.scans.signatures import Format
from octviewer.scans.volume import BScan, FundusImage, Patient, ScanPattern, Volume

_MULTI_VOLUME_MAGIC = b"E2EMultipleVolumeFile"
_MULTI_VOLUME_HEADER_SIZE = 64
_FILE_HEADER_SIZE = 36
_MAX_RECORD_SIZE = 1024
_DIRECTORY = RecordLayout(52, entry_count=("<u4", 36), last=("<u4", 40), previous=("<u4", 44))
_ENTRY = RecordLayout(
    44,
    entry_offset=("<u4", 0),
    chunk_offset=("<u4", 4),
    patient=("<u4", 16),
    study=("<u4", 20),
    series=("<u4", 24),
    slice_id=("<i4", 28),
    type=("<u4", 36),
)
_CHUNK_HEADER = RecordLayout(60, size=("<u4", 24), image_kind=("<u2", 48))
_IMAGE_HEADER = RecordLayout(20, height=("<u4", 12), width=("<u4", 16))
# The birth date, at offset 97, is not read: its encoding is not established.
_PATIENT = RecordLayout(
    127, given_name=("S31", 0), family_name=("S51", 31), sex=("S1", 101), id=("S25", 102)
)
_BSCAN_METADATA = RecordLayout(
    96,
    endpoints_deg=("4<f4", 12),
    axial_mm=("<f4", 36),
    bscan_count=("<u4", 64),
    scan_type=("<u4", 72),
    acquisition_time=("<u8", 88),
)
_CIRCLE_SCAN_TYPE = 2
_PATTERN_KEYWORDS = {
    "volume": ScanPattern.VOLUME,
    "star": ScanPattern.RADIAL,
    "circ": ScanPattern.CIRCLE,
}


class _ChunkType(IntEnum):
    SERIES = 3
    PATIENT = 9
    LATERALITY = 11
    PATTERN = 9006
    BSCAN_METADATA = 10004
    IMAGE = 0x40000000


_LATERALITY_LAYOUTS: dict[int, RecordLayout] = {
    _ChunkType.SERIES: RecordLayout(5, laterality=("S1", 4)),
    _ChunkType.LATERALITY: RecordLayout(15, laterality=("S1", 14)),
}


class _Chunk(NamedTuple):
    type: int
    slice_id: int
    is_bscan: bool
    offset: int
    data: bytes
    """At most the first `_MAX_RECORD_SIZE` bytes."""


class _Frame(NamedTuple):
    image: _Chunk | None
    metadata: Record


def open_e2e(path: Path) -> list[Volume]:
    series: dict[tuple[int, int, int], list[_Chunk]] = defaultdict(list)
    patients: dict[int, Patient] = defaultdict(Patient)
    with BoundedFile(path) as file:
        for key, chunk in _read_chunks(file):
            series[key].append(chunk)
            if chunk.type == _ChunkType.PATIENT:
                fields = _PATIENT.parse(chunk.data)
                fields["sex"] = header_fields.parse_sex(fields["sex"])
                patients[key[0]] = Patient(**fields)
    volumes = [
        replace(volume, patient=patients[key[0]])
        for key, chunks in sorted(series.items())
        if any(chunk.is_bscan for chunk in chunks)
        for volume in _build_volumes(path, chunks)
    ]
    if not volumes:
        raise ScanError(f"the {Format.E2E} file has no B-scans")
    return volumes


def _read_chunks(file: BoundedFile) -> Iterator[tuple[tuple[int, int, int], _Chunk]]:
    """Yield each chunk of a known type, with its patient, study and series IDs."""
    is_multi_volume = file.read(len(_MULTI_VOLUME_MAGIC)) == _MULTI_VOLUME_MAGIC
    base = _MULTI_VOLUME_HEADER_SIZE if is_multi_volume else 0
    for entry in _read_entries(file, base):
        if entry["chunk_offset"] > entry["entry_offset"] and entry["type"] in _ChunkType:
            header = _CHUNK_HEADER.read(file, base + entry["chunk_offset"])
            offset = file.tell()
            data = file.read(min(header["size"], _MAX_RECORD_SIZE))
            is_bscan = entry["type"] == _ChunkType.IMAGE and header["image_kind"] == 1
            key = entry["patient"], entry["study"], entry["series"]
            yield key, _Chunk(entry["type"], entry["slice_id"], is_bscan, offset, data)


def _read_entries(file: BoundedFile, base: int) -> Iterator[Record]:
    offset = _DIRECTORY.read(file, base + _FILE_HEADER_SIZE)["last"]
    total_size = 0
    visited_offsets = set()
    while offset:
        directory = _DIRECTORY.read(file, base + offset)
        size = directory["entry_count"] * _ENTRY.size
        total_size += size
        if offset in visited_offsets or total_size > file.size:
            raise ScanError(f"corrupt {Format.E2E}: its directories loop or overflow")
        visited_offsets.add(offset)
        table = file.read_exactly(file.tell(), size)
        for start in range(0, size, _ENTRY.size):
            yield _ENTRY.parse(table[start : start + _ENTRY.size])
        offset = directory["previous"]


def _build_volumes(path: Path, chunks: list[_Chunk]) -> Iterator[Volume]:
    """Yield a volume for each run of circles or lines in one series."""
    frames = _list_frames(chunks)
    scan_types = [frame.metadata.get("scan_type") for frame in frames]
    flags = [scan_type == _CIRCLE_SCAN_TYPE if scan_type else None for scan_type in scan_types]
    first_image = next(frame.image for frame in frames if frame.image)
    names = b"".join(chunk.data for chunk in chunks if chunk.type == _ChunkType.PATTERN)
    name = names.decode("utf-16-le", "replace").lower()
    named_pattern = next((value for key, value in _PATTERN_KEYWORDS.items() if key in name), None)
    fundus = next((c for c in chunks if c.type == _ChunkType.IMAGE and not c.is_bscan), None)
    laterality = header_fields.get_unique_value(
        header_fields.parse_laterality(layout.parse(chunk.data)["laterality"])
        for chunk in chunks
        if (layout := _LATERALITY_LAYOUTS.get(chunk.type))
    )

    def read_fundus() -> FundusImage:
        assert fundus
        return FundusImage(_read_image(path, fundus, "u1"), None)

    build_run = partial(_build_volume, path, first_image)
    for volume in geometry.split_series(frames, flags, named_pattern, build_run):
        yield replace(volume, laterality=laterality, read_fundus=read_fundus if fundus else None)


def _build_volume(
    path: Path, default_image: _Chunk, frames: list[_Frame], pattern: ScanPattern | None
) -> Volume:
    height, width = _get_shape(next((f.image for f in frames if f.image), default_image))
    metadata = [frame.metadata for frame in frames if frame.metadata]
    lines = [header_fields.parse_scan_line(f.metadata.get("endpoints_deg", ())) for f in frames]

    def read_bscan(index: int) -> BScan:
        if (image := frames[index].image) is None:
            raise ScanError(f"B-scan {index + 1} of {len(frames)} is missing from the file")
        return build_linear_bscan(_decode_ufloat16(_read_image(path, image, "<u2")))

    volume = Volume(
        path,
        Format.E2E,
        len(frames),
        width,
        height,
        read_bscan,
        acquisition_date=header_fields.parse_filetime(
            min(filter(None, (record["acquisition_time"] for record in metadata)), default=0)
        ),
        axial_um=header_fields.get_unique_value(
            header_fields.parse_spacing_um(record["axial_mm"]) for record in metadata
        ),
        pattern=pattern,
        bottom_first=True,  # the Spectralis order, unless the positions differ
    )
    return geometry.apply_positions(volume, lines, is_isotropic=True)


def _list_frames(chunks: list[_Chunk]) -> list[_Frame]:
    """Slice IDs increase in steps of 2, except that a single B-scan may have any ID."""
    metadata = {
        chunk.slice_id: _BSCAN_METADATA.parse(chunk.data)
        for chunk in chunks
        if chunk.type == _ChunkType.BSCAN_METADATA
    }
    stated_count = max((record["bscan_count"] for record in metadata.values()), default=0)
    images = sorted((chunk for chunk in chunks if chunk.is_bscan), key=lambda chunk: chunk.slice_id)
    if len(images) == 1 >= stated_count:
        return [_Frame(images[0], next(iter(metadata.values()), {}))]
    indexed = {image.slice_id // 2: image for image in images}
    if len(indexed) < len(images) or min(indexed) < 0:
        indexed = dict(enumerate(images))
    count = max(max(indexed) + 1, stated_count)
    check_frame_count(count)
    slice_ids = (indexed[i].slice_id if i in indexed else 2 * i for i in range(count))
    return [_Frame(indexed.get(i), metadata.get(id, {})) for i, id in enumerate(slice_ids)]


def _get_shape(image: _Chunk) -> tuple[int, int]:
    header = _IMAGE_HEADER.parse(image.data)
    check_image_size(header["width"], header["height"])
    return header["height"], header["width"]


def _read_image(path: Path, image: _Chunk, dtype: str) -> np.ndarray:
    return read_array(path, image.offset + _IMAGE_HEADER.size, dtype, *_get_shape(image))


def _decode_ufloat16(stored: np.ndarray) -> np.ndarray:
    """Decode unsigned floats with a 6-bit exponent and a 10-bit mantissa."""
    return np.ldexp(1 + (stored & 1023) / np.float32(1024), (stored >> 10).astype(np.int32) - 63)
