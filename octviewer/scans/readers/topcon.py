"""Reader for Topcon's .fda and .fds: a sequence of named chunks.

The format is undocumented. The layouts follow the descriptions by uocte, LibOctData and RETIMAT.
"""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from octviewer.scans import header_fields
from octviewer.scans.errors import ScanError
from octviewer.scans.pixels import build_bscan, check_frame_count, check_image_size
from octviewer.scans.readers.binary import BoundedFile, Record, RecordLayout, read_array, read_bytes
from octviewer.scans.readers.codestreams import decode_codestream
from octviewer.scans.signatures import Format
from octviewer.scans.volume import FundusImage, Laterality, Patient, ScanPattern, Volume

_PixelReader = Callable[[int], np.ndarray]

_FILE_HEADER_SIZE = 15
_COMPRESSED_HEADER = RecordLayout(
    25, scan_mode=("u1", 0), width=("<u4", 9), height=("<u4", 13), count=("<u4", 17)
)
_RAW_HEADER = RecordLayout(
    22, scan_mode=("u1", 0), width=("<u4", 1), height=("<u4", 5), count=("<u4", 13)
)
# In each table, the first chunk that the file contains is used.
_BSCAN_CHUNKS = {
    Format.FDA: {"IMG_JPEG": _COMPRESSED_HEADER, "IMG_MOT_COMP_03": _RAW_HEADER},
    Format.FDS: {"IMG_SCAN_03": _RAW_HEADER},
}
_PATIENT_CHUNKS = {
    "PATIENT_INFO_02": RecordLayout(
        111,
        id=("S32", 0),
        given_name=("S32", 32),
        family_name=("S32", 64),
        sex=("u1", 104),
        birth_date=("3<u2", 105),
    )
}
_CAPTURE_CHUNKS = {
    "CAPTURE_INFO_02": RecordLayout(112, laterality=("u1", 0), date=("3<u2", 106)),
    "CAPTURE_INFO": RecordLayout(7, laterality=("u1", 0), date=("3<u2", 1)),
}
_SCAN_CHUNKS = {
    "PARAM_SCAN_04": RecordLayout(36, width_mm=("<f8", 12), axial_um=("<f8", 28)),
    "PARAM_SCAN_02": RecordLayout(45, width_mm=("<f8", 21), axial_um=("<f8", 37)),
}
_FUNDUS_CHUNKS = {
    Format.FDA: (
        "IMG_FUNDUS",
        RecordLayout(24, width=("<u4", 0), height=("<u4", 4), size=("<u4", 20)),
    ),
    Format.FDS: (
        "IMG_OBS",
        RecordLayout(21, width=("<u4", 0), height=("<u4", 4), size=("<u4", 17)),
    ),
}
_LATERALITIES = {0: Laterality.RIGHT, 1: Laterality.LEFT}
_SEXES = {1: "M", 2: "F"}
_PATTERNS = {
    0: ScanPattern.LINE,
    1: ScanPattern.CIRCLE,
    2: ScanPattern.VOLUME,
    3: ScanPattern.RADIAL,
    4: ScanPattern.CROSS,
    6: ScanPattern.VERTICAL,
    11: ScanPattern.CROSS,  # two sets of five lines
}


def open_fda(path: Path) -> list[Volume]:
    return [_open_topcon(path, Format.FDA)]


def open_fds(path: Path) -> list[Volume]:
    return [_open_topcon(path, Format.FDS)]


def _open_topcon(path: Path, format: Format) -> Volume:
    with BoundedFile(path) as file:
        chunks = _index_chunks(file)
        name = next((name for name in _BSCAN_CHUNKS[format] if name in chunks), None)
        if name is None:
            raise ScanError(f"the {format} file has no B-scans")
        layout = _BSCAN_CHUNKS[format][name]
        header = layout.read(file, chunks[name].start)
        check_image_size(header["width"], header["height"])
        check_frame_count(count := header["count"])
        index_bscans = _index_compressed if layout is _COMPRESSED_HEADER else _index_raw
        stored_count, read_pixels = index_bscans(path, chunks[name][layout.size :], header)
        if not 0 < count <= stored_count:
            raise ScanError(
                f"truncated {format}: it contains {stored_count} of its {count} B-scans"
            )
        patient = _read_record(file, chunks, _PATIENT_CHUNKS)
        capture = _read_record(file, chunks, _CAPTURE_CHUNKS)
        scan = _read_record(file, chunks, _SCAN_CHUNKS)
    fundus_name, fundus_layout = _FUNDUS_CHUNKS[format]
    pattern = _PATTERNS.get(header["scan_mode"], ScanPattern.LINES if count > 1 else None)
    length_mm = scan.get("width_mm", 0)
    if pattern == ScanPattern.CIRCLE:  # the stated width is the diameter
        length_mm *= math.pi

    def read_fundus() -> FundusImage:
        with BoundedFile(path) as file:
            fundus = fundus_layout.read(file, chunks[fundus_name].start)
            check_image_size(fundus["width"], fundus["height"])
            data = file.read_exactly(file.tell(), fundus["size"])
        shape = fundus["height"], fundus["width"]
        if format == Format.FDA:
            bgr = decode_codestream(data, shape)
        else:
            bgr = np.frombuffer(data, np.uint8).reshape(*shape, 3)
        return FundusImage(build_bscan(np.atleast_3d(bgr)[..., ::-1]).to_uint8(), None)

    return Volume(
        path,
        format,
        count,
        header["width"],
        header["height"],
        lambda index: build_bscan(read_pixels(index)),
        laterality=_LATERALITIES.get(capture.get("laterality", -1)),
        acquisition_date=header_fields.parse_date(*capture.get("date", (0, 0, 0))),
        patient=Patient(
            patient.get("id", ""),
            patient.get("family_name", ""),
            patient.get("given_name", ""),
            header_fields.parse_date(*patient.get("birth_date", (0, 0, 0))),
            _SEXES.get(patient.get("sex", 0), ""),
        ),
        axial_um=header_fields.parse_spacing_um(scan.get("axial_um", 0) / 1000),
        lateral_um=header_fields.parse_spacing_um(length_mm / header["width"]),
        pattern=pattern,
        read_fundus=read_fundus if fundus_name in chunks else None,
    )


def _index_chunks(file: BoundedFile) -> dict[str, range]:
    """A chunk is a length-prefixed name, a size and the data. An empty name ends the file."""
    chunks: dict[str, range] = {}
    offset = _FILE_HEADER_SIZE
    while name_length := file.read_exactly(offset, 1)[0]:
        name = file.read_exactly(offset + 1, name_length).decode("latin-1").removeprefix("@")
        start = offset + 1 + name_length + 4
        offset = start + int.from_bytes(file.read_exactly(start - 4, 4), "little")
        chunks.setdefault(name, range(start, offset))
    return chunks


def _read_record(
    file: BoundedFile, chunks: dict[str, range], layouts: dict[str, RecordLayout]
) -> Record:
    for name, layout in layouts.items():
        if span := chunks.get(name):
            return layout.parse(file.read_exactly(span.start, min(len(span), layout.size)))
    return {}


def _index_compressed(path: Path, data_span: range, header: Record) -> tuple[int, _PixelReader]:
    """Return the stored B-scan count and a reader. Each codestream is prefixed with its size."""
    spans: list[tuple[int, int]] = []
    offset = data_span.start
    with BoundedFile(path) as file:
        while len(spans) < header["count"] and offset + 4 <= data_span.stop:
            size = int.from_bytes(file.read_exactly(offset, 4), "little")
            offset += 4 + size
            if offset <= data_span.stop:
                spans.append((offset - size, size))
    shape = header["height"], header["width"]
    return len(spans), lambda index: decode_codestream(read_bytes(path, *spans[index]), shape)


def _index_raw(path: Path, data_span: range, header: Record) -> tuple[int, _PixelReader]:
    shape = header["height"], header["width"]
    stride = 2 * math.prod(shape)
    stored_count = len(data_span) // stride
    return stored_count, lambda index: read_array(path, data_span[index * stride], "<u2", *shape)
