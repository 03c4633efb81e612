"""Reader for the Cirrus's .img cubes: raw bytes, described only by their name and length."""

import re
from dataclasses import replace
from pathlib import Path

from octviewer.scans import header_fields
from octviewer.scans.errors import NoScansError, ScanError
from octviewer.scans.pixels import build_bscan, check_frame_count, check_image_size
from octviewer.scans.readers.binary import read_array
from octviewer.scans.signatures import Format
from octviewer.scans.volume import BScan, Patient, ScanPattern, Volume

_DEPTH = 1024
_STANDARD_CUBES = {
    _DEPTH * width * count: (width, count) for width, count in [(512, 128), (200, 200)]
}
# P123_Macular Cube 512x128_5-6-2024_9-30-0_OD_sn456_cube_z.img
_NAME_FIELDS = re.compile(
    r"((?P<id>[^_]+)_)?[^_]+_(?P<month>\d\d?)-(?P<day>\d\d?)-(?P<year>\d{4})_[\d-]+"
    r"_(?P<eye>O[DS])_sn"
)
_CUBE_SIZE = re.compile(r"Cube ?(\d+)x(\d+)", re.I)
_AUXILIARY_NAME = re.compile(r"_sn\d+_(?!cube_(z|raw))", re.I)
_DISC_NAME = re.compile(r"Optic.?Dis[ck]", re.I)


def open_img(path: Path) -> list[Volume]:
    cube = _CUBE_SIZE.search(path.name)
    size = path.stat().st_size
    if cube and _AUXILIARY_NAME.search(path.name):
        raise NoScansError(
            "not the cube of this Zeiss export: open the file that ends in cube_z.img"
        )
    if not cube and size not in _STANDARD_CUBES:
        raise ScanError(
            f"a {Format.IMG} has no header, and neither its name nor its length is that of a "
            "Cirrus cube: keep the name that the scanner gave it"
        )
    width, count = (int(cube[1]), int(cube[2])) if cube else _STANDARD_CUBES[size]
    check_image_size(width, _DEPTH)
    check_frame_count(count)
    if size != (expected := _DEPTH * width * count):
        raise ScanError(f"truncated or corrupt {Format.IMG}: {size} bytes, expected {expected}")

    def read_bscan(index: int) -> BScan:
        # Row by row, from the last pixel to the first. oct-converter reads the rows as A-scans.
        stored = read_array(path, index * _DEPTH * width, "u1", _DEPTH, width)
        return build_bscan(stored[::-1, ::-1])

    pattern = ScanPattern.DISC if _DISC_NAME.search(path.name) else ScanPattern.VOLUME
    volume = Volume(path, Format.IMG, count, width, _DEPTH, read_bscan, pattern=pattern)
    if fields := _NAME_FIELDS.search(path.name):
        volume = replace(
            volume,
            laterality=header_fields.parse_laterality(fields["eye"]),
            acquisition_date=header_fields.parse_date(*fields.group("year", "month", "day")),
            patient=Patient(fields["id"] or ""),
        )
    return [volume]
