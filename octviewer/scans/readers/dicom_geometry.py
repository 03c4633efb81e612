"""Laterality, spacing and scan lines from DICOM functional groups (PS3.3 C.7.6.16, C.8.17.10)."""

import re
from typing import Any

import numpy as np

from octviewer.scans import header_fields
from octviewer.scans.readers.dicom_file import DicomFile, get_text, get_value
from octviewer.scans.volume import Laterality, ScanLine

FrameReference = tuple[DicomFile, int]
"""A file, and the index of a frame in it."""

_LOCATION = "OphthalmicFrameLocationSequence"
_MAX_COORDINATE_PX = 2**16
_DISC_PROTOCOL = re.compile(r"optic.?dis[ck].?cube|\bONH-RC\b", re.I)


def get_laterality(file: DicomFile) -> Laterality | None:
    values = [get_text(file.header, keyword) for keyword in ("ImageLaterality", "Laterality")]
    values.append(str(_get_frame_value((file, 0), "FrameAnatomySequence", "FrameLaterality")))
    return header_fields.get_unique_value(map(header_fields.parse_laterality, values))


def get_fundus_uid(file: DicomFile) -> str:
    for sequence in (_LOCATION, "ReferencedImageSequence"):
        if uid := _get_frame_value((file, 0), sequence, "ReferencedSOPInstanceUID"):
            return str(uid)
    return ""


def get_spacing_mm(frame: FrameReference) -> tuple[float | None, float | None]:
    """Return the row spacing and the column spacing."""
    value = _get_frame_value(frame, "PixelMeasuresSequence", "PixelSpacing")
    spacing = _parse_numbers(value or get_value(frame[0].header, "PixelSpacing")).tolist()
    return (spacing[0], spacing[1]) if len(spacing) == 2 else (None, None)


def get_slice_spacing_mm(frame: FrameReference) -> float | None:
    value = _get_frame_value(frame, "PixelMeasuresSequence", "SpacingBetweenSlices")
    numbers = _parse_numbers([value or get_value(frame[0].header, "SpacingBetweenSlices")])
    return abs(float(numbers[0])) if len(numbers) else None


def get_fundus_line(
    frame: FrameReference, spacing_mm: tuple[float, float] | None = None
) -> ScanLine | None:
    """Return the frame's line on the fundus image: in pixels, or given `spacing_mm`, in mm."""
    points = _get_reference_points(frame)
    if _is_circular(points):
        endpoints = np.array([points[0], points.mean(axis=0)])
    elif _is_straight(points):
        endpoints = points[[0, -1]]
    else:
        return None
    if spacing_mm:
        return header_fields.parse_scan_line((endpoints * spacing_mm).ravel().tolist())
    return header_fields.parse_scan_line(endpoints.ravel().tolist(), _MAX_COORDINATE_PX)


def get_patient_scan_lines(frames: list[FrameReference]) -> tuple[ScanLine, ...] | None:
    """Convert patient coordinates, in which x is the examiner's right, y is depth and z is up."""
    endpoints = []
    for frame in frames:
        start = _get_position(frame)
        axes = _parse_numbers(
            _get_frame_value(frame, "PlaneOrientationSequence", "ImageOrientationPatient")
        )
        lateral_um = header_fields.parse_spacing_um(get_spacing_mm(frame)[1])
        if len(start) != 3 or len(axes) != 6 or not lateral_um or axes[4] < 0.9:
            return None
        end = start + axes[:3] * lateral_um / 1000 * frame[0].shape[1]
        endpoints.append([(start[0], -start[2]), (end[0], -end[2])])
    from_corner = np.array(endpoints) - np.min(endpoints, axis=(0, 1))
    if len(np.unique(from_corner, axis=0)) == 1 < len(endpoints):  # the same placeholder
        return None
    rows = from_corner.reshape(-1, 4).tolist()
    return header_fields.get_complete_lines(list(map(header_fields.parse_scan_line, rows)))


def is_circle(frame: FrameReference) -> bool:
    return _is_circular(_get_reference_points(frame))


def is_disc_scan(file: DicomFile) -> bool:
    """Return whether the series is named after a protocol such as Zeiss's Optic Disc Cube."""
    names = (get_text(file.header, keyword) for keyword in ("ProtocolName", "SeriesDescription"))
    return any(map(_DISC_PROTOCOL.search, names))


def is_non_volumetric(file: DicomFile) -> bool:
    """Return whether (0022,1622) states that the frames are unsuitable for volumetric use."""
    return get_text(file.header, "OphthalmicVolumetricPropertiesFlag") == "NO"


def is_from_oct_converter(file: DicomFile) -> bool:
    """Recognize oct-converter by its synthetic geometry: its implementation UID is not fixed.

    Its frame i is at (0, 0, i × SliceThickness), in a derived image or at its default 0.05 mm.
    """
    last = file, file.frame_count - 1
    thickness = _parse_numbers([_get_frame_value(last, "PixelMeasuresSequence", "SliceThickness")])
    position = _get_position(last)
    if len(thickness) != 1 or len(position) != 3 or _get_frame_value(last, _LOCATION):
        return False
    is_derived = list(get_value(file.header, "ImageType") or ()) == ["DERIVED", "SECONDARY"]
    is_synthetic = np.allclose(position, (0, 0, last[1] * thickness[0]), atol=1e-4)
    return is_synthetic and bool(is_derived or thickness[0] == 0.05)


def _get_position(frame: FrameReference) -> np.ndarray:
    return _parse_numbers(_get_frame_value(frame, "PlanePositionSequence", "ImagePositionPatient"))


def _get_reference_points(frame: FrameReference) -> np.ndarray:
    """Return (x, y) in fundus image pixels: two endpoints, or one point per column."""
    file, index = frame
    top_level = get_value(file.header, _LOCATION) or []
    if len(top_level) == file.frame_count:  # some writers list one item per frame here
        location = top_level[index]
    else:
        items = _get_frame_value(frame, _LOCATION)
        is_ambiguous = items is top_level and len(top_level) > 1
        location = items[0] if items and not is_ambiguous else None
    numbers = _parse_numbers(get_value(location, "ReferenceCoordinates"))
    if len(numbers) % 2 or get_value(location, "OphthalmicImageOrientation") == "TRANSVERSE":
        return np.empty((0, 2))
    return numbers.reshape(-1, 2)[:, ::-1]


def _is_straight(points: np.ndarray) -> bool:
    if len(points) < 2:
        return False
    line: np.ndarray = np.linspace(points[0], points[-1], len(points))
    offsets: np.ndarray = points - line
    deviation = np.abs(offsets).max()
    return bool(deviation < 0.01 * np.linalg.norm(points[-1] - points[0]))


def _is_circular(points: np.ndarray) -> bool:
    if len(points) < 8:
        return False
    radii = np.linalg.norm(points - points.mean(axis=0), axis=1)
    return bool(np.ptp(radii) < 0.1 * radii.mean())


def _get_frame_value(frame: FrameReference, *keywords: str) -> Any:
    """Look in the per-frame functional group, then the shared one, then the top level."""
    file, index = frame
    groups = get_value(file.header, "PerFrameFunctionalGroupsSequence") or []
    group = groups[index] if len(groups) == file.frame_count else None
    return (
        get_value(group, *keywords)
        or get_value(file.header, "SharedFunctionalGroupsSequence", *keywords)
        or get_value(file.header, *keywords)
    )


def _parse_numbers(values: Any) -> np.ndarray:
    """Return an empty array unless all `values` are finite numbers."""
    try:
        numbers = np.array([float(number) for number in values])
    except (TypeError, ValueError):
        return np.empty(0)
    return numbers if np.isfinite(numbers).all() else np.empty(0)
