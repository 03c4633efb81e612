"""Reader for Heidelberg's raw export, .vol: a header, the fundus image, then the B-scans."""

from datetime import date
from pathlib import Path

import numpy as np

from octviewer.core.arrays import Float32Array
from octviewer.scans import header_fields
from octviewer.scans.errors import ScanError
from octviewer.scans.pixels import build_linear_bscan, check_frame_count, check_image_size
from octviewer.scans.readers.binary import BoundedFile, RecordLayout, read_array
from octviewer.scans.signatures import Format
from octviewer.scans.volume import BScan, FundusImage, Patient, ScanPattern, Volume

_HEADER = RecordLayout(
    2048,
    width=("<i4", 12),
    count=("<i4", 16),
    height=("<i4", 20),
    lateral_mm=("<f8", 24),
    axial_mm=("<f8", 40),
    fundus_width=("<i4", 48),
    fundus_height=("<i4", 52),
    fundus_spacing_mm=("2<f8", 56),
    laterality=("S4", 84),
    exam_time=("<u8", 88),
    pattern=("<i4", 96),
    bscan_header_size=("<i4", 100),
    patient_id=("S21", 140),
    birth_date=("<f8", 164),  # days since 30 December 1899
)
_BSCAN_HEADER = RecordLayout(
    256,
    endpoints_mm=("4<f8", 16),
    boundary_count=("<i4", 48),
    boundaries_offset=("<i4", 52),
)
_PATTERNS = {
    1: ScanPattern.LINE,
    2: ScanPattern.CIRCLE,
    3: ScanPattern.VOLUME,
    4: ScanPattern.VOLUME,
    5: ScanPattern.RADIAL,
}
_BOUNDARY_NAMES = ("ILM", "BM", "RNFL")


def open_vol(path: Path) -> list[Volume]:
    with BoundedFile(path) as file:
        header = _HEADER.read(file, 0)
        width, height, count = (header[name] for name in ("width", "height", "count"))
        fundus_shape = header["fundus_height"], header["fundus_width"]
        header_size = header["bscan_header_size"]
        if min(width, height, count - 1, *fundus_shape, header_size - _BSCAN_HEADER.size) < 0:
            raise ScanError(f"corrupt {Format.VOL}: its header has invalid sizes")
        check_image_size(width, height)
        fundus_size = fundus_shape[0] * fundus_shape[1]
        first_offset = _HEADER.size + fundus_size
        stride = header_size + 4 * width * height
        stored_count = max(file.size - first_offset, 0) // stride
        if stored_count < count:
            raise ScanError(
                f"truncated {Format.VOL}: it contains {stored_count} of its {count} B-scans"
            )
        check_frame_count(count)
        offsets = range(first_offset, first_offset + count * stride, stride)
        bscan_headers = [_BSCAN_HEADER.read(file, offset) for offset in offsets]

    def read_bscan(index: int) -> BScan:
        intensity = read_array(path, offsets[index] + header_size, "<f4", height, width)
        return build_linear_bscan(intensity)

    def read_fundus() -> FundusImage:
        image = read_array(path, _HEADER.size, "u1", *fundus_shape)
        size_mm = header_fields.compute_size_mm(fundus_shape, *header["fundus_spacing_mm"])
        return FundusImage(image, size_mm)

    def read_boundaries(index: int) -> dict[str, Float32Array]:
        offset = bscan_headers[index]["boundaries_offset"]
        names = _BOUNDARY_NAMES[: max(bscan_headers[index]["boundary_count"], 0)]
        if not 0 <= offset <= header_size - 4 * width * len(names):
            raise ScanError(f"corrupt {Format.VOL}: its boundaries lie outside the B-scan header")
        rows = read_array(path, offsets[index] + offset, "<f4", len(names), width)
        return dict(zip(names, np.where(np.abs(rows) < 1e30, rows, np.nan), strict=True))

    lines = [header_fields.parse_scan_line(bscan["endpoints_mm"]) for bscan in bscan_headers]
    volume = Volume(
        path,
        Format.VOL,
        count,
        width,
        height,
        read_bscan,
        laterality=header_fields.parse_laterality(header["laterality"]),
        acquisition_date=header_fields.parse_filetime(header["exam_time"]),
        patient=Patient(
            header["patient_id"],
            born=header_fields.offset_date(date(1899, 12, 30), header["birth_date"]),
        ),
        axial_um=header_fields.parse_spacing_um(header["axial_mm"]),
        lateral_um=header_fields.parse_spacing_um(header["lateral_mm"]),
        pattern=_PATTERNS.get(header["pattern"]),
        scan_lines=header_fields.get_complete_lines(lines),
        read_fundus=read_fundus if fundus_size else None,
        read_boundaries=read_boundaries,
    )
    return [volume]
