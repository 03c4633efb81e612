"""Reader for Heidelberg's HEYEX XML exports: an index, and a file for each image."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, parse

from octviewer.scans import geometry, header_fields
from octviewer.scans.directories import has_image_extension, list_visible_entries
from octviewer.scans.errors import ScanError
from octviewer.scans.pixels import MAX_FRAMES, check_frame_count, check_image_size
from octviewer.scans.readers.images import open_member_image, read_member_image
from octviewer.scans.signatures import Format
from octviewer.scans.volume import BScan, FundusImage, Patient, ScanLine, ScanPattern, Volume

_CONTEXT = "OphthalmicAcquisitionContext/"
_LINE_TAGS = ("Start/Coord/X", "Start/Coord/Y", "End/Coord/X", "End/Coord/Y")
_CIRCLE_TAGS = (*_LINE_TAGS[:2], "Center/Coord/X", "Center/Coord/Y")
_PATTERNS = {
    "section": ScanPattern.LINE,
    "line": ScanPattern.LINE,
    "circle": ScanPattern.CIRCLE,
    "star": ScanPattern.RADIAL,
    "radial": ScanPattern.RADIAL,
    "volume": ScanPattern.VOLUME,
}
# The index rounds to 0.0001 mm, which would add 2 µm to the retinal thickness.
_ROUNDED_AXIAL_UM = 3.9
_SPECTRALIS_AXIAL_UM = 3.872
_NAME_TOKEN = re.compile(r"[^\W_]+")


def open_heyex_xml(path: Path) -> list[Volume]:
    """The root element is `HEDX`, or `BODY` or `Series` in an index from a record system."""
    export = _Export(path)
    volumes = [
        replace(
            volume, patient=_parse_patient(patient), acquisition_date=_get_date(study, "StudyDate")
        )
        for patient in _find_or_self(export.root, "Patient")
        for study in _find_or_self(patient, "Study")
        for series in study.iter("Series")
        for volume in _build_volumes(export, series)
    ]
    if not volumes:
        raise ScanError("the HEYEX export has no B-scans")
    bscan_paths = {member for volume in volumes for member in volume.bscan_paths or ()} - {path}
    if bscan_paths and not any(map(os.path.lexists, bscan_paths)):
        raise ScanError(
            f"the HEYEX index matches no B-scan file in its directory: it lists "
            f"{len(bscan_paths)}, such as {min(bscan_paths).name}"
        )
    return volumes


def list_indexed_files(path: Path) -> set[Path]:
    """Return the image files that the index at `path` refers to."""
    export = _Export(path)
    return {export.resolve_image(image) for image in export.root.iter("Image")} - {path}


class _NoDoctypeBuilder(TreeBuilder):
    def doctype(self, *_: str | None) -> None:
        raise ScanError("not a HEYEX export: it has a DOCTYPE, whose entities could be unbounded")


class _Export:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = parse(path, XMLParser(target=_NoDoctypeBuilder())).getroot()
        self._directories = {path.parent.resolve(), path.resolve().parent}

    def resolve_image(self, image: Element | None) -> Path:
        """Return the file of `image`, or the index's path if it specifies none.

        The index stores a path on the exporting computer, of which only the name is used.
        """
        url = "" if image is None else _get_text(image, "ImageData/ExamURL")
        name = PureWindowsPath(url).name
        if name in ("", ".."):
            return self.path
        path = self.path.with_name(name)
        return path if os.path.lexists(path) else path.with_name(self._find_renamed(name) or name)

    def contains(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).parent in self._directories

    def validate_member(self, path: Path, description: str) -> Path:
        if path == self.path:
            raise ScanError(f"{description} is missing from the index")
        if not self.contains(path):
            raise ScanError(f"{path.name} is a link to a file outside the export's directory")
        return path

    def _find_renamed(self, name: str) -> str | None:
        """Return the only image file name that contains `name` as whole tokens, in any case."""
        name = unquote(name).casefold()
        if not (tokens := _NAME_TOKEN.findall(name)):
            return None
        candidates = self._names_by_token.get(tokens[0], set())
        whole_name = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])")
        matches = [other for other in candidates if other.casefold() == name] or [
            other for other in candidates if whole_name.search(other.casefold())
        ]
        return matches[0] if len(matches) == 1 else None

    @cached_property
    def _names_by_token(self) -> dict[str, set[str]]:
        """Computed on demand, so that a directory of many exports is not listed for each."""
        names = defaultdict(set)
        for entry in list_visible_entries(self.path.parent):
            if has_image_extension(entry.name):
                for token in _NAME_TOKEN.findall(entry.name.casefold()):
                    names[token].add(entry.name)
        return names


def _build_volumes(export: _Export, series: Element) -> Iterator[Volume]:
    """Yield a volume for each run of circles or lines in `series`."""
    if not (images := _list_images(series, "OCT")):
        return
    slots = _insert_missing_images(images, series)
    flags = [None if image is None else _is_circle(image) for image in slots]
    pattern = _PATTERNS.get(_get_text(series, "Type").lower())
    yield from geometry.split_series(slots, flags, pattern, partial(_build_volume, export, series))


def _build_volume(
    export: _Export, series: Element, slots: list[Element | None], pattern: ScanPattern | None
) -> Volume:
    images = [image for image in slots if image is not None]
    paths = [export.resolve_image(image) for image in slots]
    width, height = (int(_get_shared_number(images, side) or 0) for side in ("Width", "Height"))
    if not (width and height):
        first_path = export.validate_member(export.resolve_image(images[0]), "the first B-scan")
        first = open_member_image(first_path)
        width, height = first.width, first.height
    check_image_size(width, height)
    axial_um = header_fields.parse_spacing_um(_get_shared_number(images, "ScaleY"))
    localizers = _list_images(series, "LOCALIZER")[:1]
    lines = list(map(_parse_line, slots))

    def read_bscan(index: int) -> BScan:
        path = export.validate_member(paths[index], f"B-scan {index + 1}")
        return replace(read_member_image(path, (height, width)), intensity_scale="heyex")

    def read_fundus() -> FundusImage:
        path = export.validate_member(export.resolve_image(localizers[0]), "the fundus image")
        image = read_member_image(path).to_uint8()
        spacing_mm = (_get_shared_number(localizers, tag) for tag in ("ScaleX", "ScaleY"))
        return FundusImage(image, header_fields.compute_size_mm(image.shape, *spacing_mm))

    volume = Volume(
        export.path,
        Format.HEYEX_XML,
        len(slots),
        width,
        height,
        read_bscan,
        laterality=header_fields.get_unique_value(
            header_fields.parse_laterality(tag.text) for tag in series.iter("Laterality")
        ),
        axial_um=_SPECTRALIS_AXIAL_UM if axial_um == _ROUNDED_AXIAL_UM else axial_um,
        lateral_um=header_fields.parse_spacing_um(_get_shared_number(images, "ScaleX")),
        pattern=pattern,
        scan_lines=header_fields.get_complete_lines(lines),
        read_fundus=read_fundus if localizers else None,
        bscan_paths=tuple(path if export.contains(path) else export.path for path in paths),
    )
    return geometry.apply_positions(volume, lines, is_isotropic=True)


def _find_or_self(element: Element, tag: str) -> list[Element]:
    return list(element.iter(tag)) or [element]


def _list_images(series: Element, image_type: str) -> list[Element]:
    images = (i for i in series.iter("Image") if _get_text(i, "ImageType/Type") == image_type)
    return sorted(images, key=lambda image: _get_number(image, "ImageNumber") or 0)


def _insert_missing_images(images: list[Element], series: Element) -> list[Element | None]:
    """Insert None for each image that `NumImages` counts and `series` does not list."""
    listed = list(series.iter("Image"))
    missing_count = max(int(_get_number(series, "NumImages") or 0) - len(listed), 0)
    check_frame_count(len(images) + missing_count)
    numbers = {_get_number(image, "ImageNumber") for image in listed}
    gaps = [number for number in range(1, MAX_FRAMES) if number not in numbers][:missing_count]
    slots: list[tuple[float, Element | None]] = [(number, None) for number in gaps]
    slots += [(_get_number(image, "ImageNumber") or 0, image) for image in images]
    return [image for _, image in sorted(slots, key=lambda slot: slot[0])]


def _is_circle(image: Element) -> bool:
    return image.find(_CONTEXT + "Center") is not None


def _parse_line(image: Element | None) -> ScanLine | None:
    if image is None:
        return None
    tags = _CIRCLE_TAGS if _is_circle(image) else _LINE_TAGS
    return header_fields.parse_scan_line(_get_number(image, _CONTEXT + tag) for tag in tags)


def _parse_patient(patient: Element) -> Patient:
    return Patient(
        _get_text(patient, "PatientID"),
        _get_text(patient, "LastName"),
        _get_text(patient, "FirstNames"),
        _get_date(patient, "Birthdate"),
        header_fields.parse_sex(_get_text(patient, "Sex")),
    )


def _get_shared_number(images: list[Element], tag: str) -> float | None:
    return header_fields.get_unique_value(_get_number(image, _CONTEXT + tag) for image in images)


def _get_text(element: Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def _get_number(element: Element, tag: str) -> float | None:
    try:
        return float(_get_text(element, tag).replace(",", "."))
    except ValueError:
        return None


def _get_date(element: Element, tag: str) -> date | None:
    parts = (_get_text(element, f"{tag}/Date/{part}") for part in ("Year", "Month", "Day"))
    return header_fields.parse_date(*parts)
