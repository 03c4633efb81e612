"""Scan patterns, and the combination of a file's geometry with user-entered values."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from octviewer.core.errors import InputError
from octviewer.scans.digests import build_v1_series
from octviewer.scans.header_fields import group_circle_runs
from octviewer.scans.signatures import Format
from octviewer.scans.volume import (
    Laterality,
    RelativeLines,
    ScanLine,
    ScanPattern,
    Volume,
    build_raster_lines,
)

_MAX_PARALLEL_SINE = math.sin(math.radians(2))
_RASTER_PATTERNS = (None, ScanPattern.VOLUME)
_SPACING_NAMES = {"axial_um": "axial", "lateral_um": "lateral", "slice_um": "B-scan"}


def calibrate_volume(
    volume: Volume,
    axial_um: float | None = None,
    lateral_um: float | None = None,
    slice_um: float | None = None,
    laterality: Laterality | None = None,
    bottom_first: bool | None = None,
) -> Volume:
    """Apply user-entered geometry, and compute `scan_lines` if the spacings allow it.

    An entered spacing or order overrides the file's, and is recorded in `notes`. `laterality`
    applies only if the file specifies none.
    """
    entered = {"axial_um": axial_um, "lateral_um": lateral_um, "slice_um": slice_um}
    notes = list(volume.notes)
    for field, value in entered.items():
        if value is None:
            continue
        name = _SPACING_NAMES[field]
        if not (math.isfinite(value) and value > 0):
            raise InputError(f"the {name} spacing must be above 0 µm, not {value:g}")
        stated = get_slice_um(volume) if field == "slice_um" else getattr(volume, field)
        if stated and not math.isclose(value, stated, rel_tol=1e-4):
            notes.append(
                f"the entered {name} spacing, {value:g} µm, overrides the file's {stated:g} µm"
            )
    calibrated = replace(
        volume,
        axial_um=axial_um or volume.axial_um,
        lateral_um=lateral_um or volume.lateral_um,
        slice_um=slice_um or volume.slice_um,
        laterality=volume.laterality or laterality,
        notes=tuple(notes),
    )
    if needs_bscan_order(volume):
        return _build_raster(calibrated, bottom_first)
    lines = _scale_relative_lines(calibrated)
    if volume.scan_lines:
        scale = lateral_um / volume.lateral_um if lateral_um and volume.lateral_um else 1
        lines = _scale_lines(volume.scan_lines, scale, 1, slice_um)
    if not lines:
        return calibrated
    if bottom_first is not None and is_bottom_first(lines) == (not bottom_first):
        notes.append("the entered B-scan order overrides the file's")
        lines = _to_lines(_to_array(lines) * (1, -1))
    if volume.scan_lines and np.allclose(lines, volume.scan_lines, atol=1e-3):
        return calibrated
    # These lines are not registered to the fundus image.
    endpoints = _to_array(lines)
    lines = _to_lines(endpoints - endpoints.min(axis=(0, 1)))
    return replace(calibrated, scan_lines=lines, read_fundus=None, notes=tuple(notes))


def needs_bscan_order(volume: Volume) -> bool:
    """Return whether `volume` is a raster whose file specifies no B-scan positions."""
    has_positions = (volume.scan_lines or volume.relative_lines) and not volume.is_order_assumed
    return not has_positions and volume.bscan_count > 1 and volume.pattern in _RASTER_PATTERNS


def has_unverified_order(volume: Volume) -> bool:
    """Return whether the B-scans of `volume` may have been reordered or removed after export."""
    is_scanner_file = volume.format in (Format.FDA, Format.FDS, Format.IMG)
    return needs_bscan_order(volume) and volume.bottom_first is None and not is_scanner_file


def list_missing_spacings(volume: Volume) -> list[str]:
    """Return the arguments that `calibrate_volume` still needs for a calibrated `volume`."""
    missing = [] if volume.axial_um else ["axial_um"]
    relative = volume.relative_lines
    is_raster = volume.bscan_count > 1 and volume.pattern in _RASTER_PATTERNS
    if volume.scan_lines or not (is_raster or (relative and volume.pattern == ScanPattern.RADIAL)):
        return missing
    if not volume.lateral_um:
        missing.append("lateral_um")
    if is_raster and not volume.slice_um and not (relative and relative.is_isotropic):
        missing.append("slice_um")
    return missing


def covers_area(volume: Volume) -> bool:
    """Return whether the B-scans can form an en face map of the macula."""
    if volume.pattern == ScanPattern.RADIAL:
        return volume.bscan_count > 1 and bool(volume.scan_lines)
    if volume.pattern not in _RASTER_PATTERNS or volume.bscan_count < 2:
        return False
    # Until they are calibrated, relative lines are displayed as a horizontal raster.
    relative = None if volume.scan_lines else volume.relative_lines
    return relative is None or is_bottom_first(relative.lines) is not None


def get_slice_um(volume: Volume) -> float | None:
    """Return the B-scan spacing, as specified or from parallel `scan_lines`."""
    if volume.slice_um or not volume.scan_lines:
        return volume.slice_um
    return round(1000 * _get_line_spacing(_to_array(volume.scan_lines)), 3) or None


def infer_pattern(lines: Sequence[ScanLine]) -> ScanPattern | None:
    """Classify straight `lines` in any unit. Return None if there are none or all coincide."""
    if len(lines) < 2:
        return ScanPattern.LINE if lines else None
    endpoints = _to_array(lines)
    is_parallel = _find_parallel(endpoints, 0)
    if is_parallel.all():
        return ScanPattern.VOLUME if _get_line_spacing(endpoints) else None
    if (is_parallel | _find_parallel(endpoints, int(is_parallel.argmin()))).all():
        return ScanPattern.CROSS
    is_concentric = np.ptp(endpoints.mean(axis=1), axis=0).max() < 0.02 * math.dist(*lines[0])
    return ScanPattern.RADIAL if is_concentric else ScanPattern.LINES


def is_bottom_first(lines: Sequence[ScanLine]) -> bool | None:
    """Return whether `lines` run from inferior to superior. None unless a horizontal raster."""
    if infer_pattern(lines) != ScanPattern.VOLUME:
        return None
    dx, dy = np.subtract(lines[0].end_mm, lines[0].start_mm)
    return lines[-1].start_mm[1] < lines[0].start_mm[1] if abs(dy) < abs(dx) else None


def apply_positions(
    volume: Volume, lines: Sequence[ScanLine | None], *, is_isotropic: bool
) -> Volume:
    """Derive the pattern, order and `relative_lines` from `lines`, which may be in any unit.

    In a raster, a position that is None is interpolated from the B-scan index.
    """
    known = {index: line for index, line in enumerate(lines) if line}
    pattern = infer_pattern(list(known.values()))
    if not pattern or len(known) < min(len(lines), 2) or volume.pattern == ScanPattern.CIRCLE:
        return volume
    bottom_first = is_bottom_first(list(known.values()))
    if len(known) < len(lines) and pattern == ScanPattern.VOLUME:
        slope, intercept = np.polyfit(list(known), np.reshape([*known.values()], (-1, 4)), 1)
        known = dict(enumerate(_to_lines(np.outer(range(len(lines)), slope) + intercept))) | known
    is_needed = len(known) == len(lines) and not volume.scan_lines
    return replace(
        volume,
        pattern=pattern,
        relative_lines=RelativeLines(tuple(known.values()), is_isotropic) if is_needed else None,
        bottom_first=bottom_first,
    )


def split_series[T](
    items: list[T],
    circle_flags: Sequence[bool | None],
    pattern: ScanPattern | None,
    build_volume: Callable[[list[T], ScanPattern | None], Volume],
) -> Iterator[Volume]:
    """Yield a volume for each run of circles or lines. `pattern` applies if there is one run."""
    runs = group_circle_runs(circle_flags)
    if len(runs) == 1:
        yield build_volume(items, ScanPattern.CIRCLE if any(circle_flags) else pattern)
        return
    unsplit = build_volume(items, None)
    for indices, is_circle in runs:
        run = items[indices.start : indices.stop]
        volume = mark_disc_scan(build_volume(run, ScanPattern.CIRCLE if is_circle else None))
        v1_series = build_v1_series(range(len(items)), indices, unsplit.read_bscan)
        yield replace(volume, v1_series=v1_series)


def mark_disc_scan(volume: Volume) -> Volume:
    """For a series that also has circles: radial lines plus circles is an optic disc protocol."""
    is_radial = volume.pattern == ScanPattern.RADIAL
    return replace(volume, pattern=ScanPattern.DISC) if is_radial else volume


def _build_raster(volume: Volume, bottom_first: bool | None) -> Volume:
    if bottom_first is not None:
        volume = replace(volume, bottom_first=bottom_first)
    if not (volume.lateral_um and volume.slice_um):
        return volume
    lines = build_raster_lines(volume.width, volume.bscan_count, volume.lateral_um, volume.slice_um)
    return replace(
        volume,
        scan_lines=lines[::-1] if volume.bottom_first else lines,
        is_order_assumed=volume.bottom_first is None,
        pattern=ScanPattern.VOLUME,
        read_fundus=None,  # these lines are not registered to the fundus image
    )


def _scale_relative_lines(volume: Volume) -> tuple[ScanLine, ...] | None:
    """Convert to millimeters, given that each line spans `width` × `lateral_um`."""
    if not (volume.relative_lines and volume.lateral_um):
        return None
    lines, is_isotropic = volume.relative_lines
    lengths = [math.dist(*line) for line in lines]
    if np.ptp(lengths) > 0.02 * lengths[0]:
        return None
    # Equal lengths in several directions imply an isotropic unit.
    if not (is_isotropic or volume.slice_um) and _find_parallel(_to_array(lines), 0).all():
        return None
    scale = volume.width * volume.lateral_um / 1000 / float(np.median(lengths))
    return _scale_lines(lines, scale, scale, volume.slice_um)


def _scale_lines(
    lines: Sequence[ScanLine], length_scale: float, spacing_scale: float, slice_um: float | None
) -> tuple[ScanLine, ...]:
    """`spacing_scale` applies across parallel lines, unless `slice_um` sets their spacing."""
    endpoints = _to_array(lines)
    if not (spacing := _get_line_spacing(endpoints)):
        return _to_lines(endpoints * length_scale)
    if slice_um:
        spacing_scale = slice_um / 1000 / spacing
    dx, dy = _get_directions(endpoints)[0]
    basis = np.array([(dx, dy), (-dy, dx)])
    return _to_lines((endpoints @ basis.T * (length_scale, spacing_scale)) @ basis)


def _get_line_spacing(endpoints: np.ndarray) -> float:
    """Return the mean distance between adjacent lines, or 0 unless they are distinct parallels."""
    if len(endpoints) < 2 or not _find_parallel(endpoints, 0).all():
        return 0
    dx, dy = _get_directions(endpoints)[0]
    extent = float(np.ptp(endpoints.mean(axis=1) @ (-dy, dx)))
    return extent / (len(endpoints) - 1) if extent > 1e-3 * math.dist(*endpoints[0]) else 0


def _find_parallel(endpoints: np.ndarray, index: int) -> np.ndarray:
    """Return a mask of the lines that are parallel to line `index`."""
    directions = _get_directions(endpoints)
    dx, dy = directions[index]
    return np.abs(directions @ (-dy, dx)) < _MAX_PARALLEL_SINE


def _get_directions(endpoints: np.ndarray) -> np.ndarray:
    vectors = endpoints[:, 1] - endpoints[:, 0]
    return vectors / np.hypot(*vectors.T)[:, None]


def _to_array(lines: Sequence[ScanLine]) -> np.ndarray:
    return np.array(lines, float)


def _to_lines(endpoints: np.ndarray) -> tuple[ScanLine, ...]:
    rows = endpoints.reshape(-1, 4).tolist()
    return tuple(ScanLine((x1, y1), (x2, y2)) for x1, y1, x2, y2 in rows)
