"""Parsing and validation of header fields. An invalid value becomes None."""

import math
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from itertools import groupby

from octviewer.scans.volume import Laterality, ScanLine

_LATERALITIES = {
    "R": Laterality.RIGHT,
    "OD": Laterality.RIGHT,
    "L": Laterality.LEFT,
    "OS": Laterality.LEFT,
}
_UNITS_MM = {"m": 1000, "mm": 1, "nm": 1e-6} | dict.fromkeys(
    # ImageJ stores the micro sign as an escape sequence.
    ("um", "\u00b5m", "\u03bcm", "\\u00b5m", "micron", "microns", "micrometer"),
    0.001,
)


def parse_laterality(text: str | None) -> Laterality | None:
    return _LATERALITIES.get((text or "").strip().upper())


def parse_sex(text: str | None) -> str:
    return text if text in ("F", "M") else ""


def parse_date(year: int | str, month: int | str, day: int | str) -> date | None:
    try:
        return date(int(year), int(month), int(day))
    except (ValueError, OverflowError):
        return None


def offset_date(epoch: date, days: float) -> date | None:
    try:
        return epoch + timedelta(int(days)) if days else None
    except (ValueError, OverflowError):
        return None


def parse_filetime(ticks: int) -> date | None:
    """Convert a Windows FILETIME: `ticks` of 100 ns since 1601."""
    return offset_date(date(1601, 1, 1), ticks // (864 * 10**9))


def parse_spacing_um(spacing_mm: float | None) -> float | None:
    """Convert to micrometers. Writers store 0 or 1 mm for an unknown spacing."""
    return round(float(spacing_mm) * 1000, 5) if spacing_mm and 1e-4 < spacing_mm < 1 else None


def convert_to_mm(length: float, unit: str) -> float | None:
    """Return None for other units, such as pixels or the inches of a print resolution."""
    unit_mm = _UNITS_MM.get(unit.strip('" ').lower())
    return length * unit_mm if unit_mm else None


def compute_size_mm(
    shape: Sequence[int], x_mm: float | None, y_mm: float | None
) -> tuple[float, float] | None:
    """Return the width and height of an image with pixel spacing `x_mm` and `y_mm`."""
    x_um = parse_spacing_um(x_mm)
    y_um = parse_spacing_um(y_mm)
    return (shape[1] * x_um / 1000, shape[0] * y_um / 1000) if x_um and y_um else None


def parse_scan_line(coordinates: Iterable[float | None], limit: float = 100) -> ScanLine | None:
    """Parse start x, start y, end x and end y, each of magnitude below `limit`."""
    valid = [value for value in coordinates if value is not None and abs(value) < limit]
    if len(valid) != 4 or math.dist(valid[:2], valid[2:]) < 1e-6:
        return None
    return ScanLine((valid[0], valid[1]), (valid[2], valid[3]))


def get_complete_lines(lines: Sequence[ScanLine | None]) -> tuple[ScanLine, ...] | None:
    """Return `lines` if every B-scan has one."""
    return tuple(filter(None, lines)) if all(lines) else None


def get_unique_value[T](values: Iterable[T | None]) -> T | None:
    """Return the value that all of `values` share, ignoring None. None if they conflict."""
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None


def group_circle_runs(circle_flags: Sequence[bool | None]) -> list[tuple[range, bool]]:
    """Split a series into runs of circles and of lines, each with its indices and its flag.

    A B-scan whose flag is None joins the preceding run.
    """
    current = next((flag for flag in circle_flags if flag is not None), False)
    flags = [current := current if flag is None else flag for flag in circle_flags]
    runs: list[tuple[range, bool]] = []
    for is_circle, run in groupby(flags):
        start = runs[-1][0].stop if runs else 0
        runs.append((range(start, start + len(list(run))), is_circle))
    return runs
