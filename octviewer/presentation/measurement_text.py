"""Text for a volume's measurements, shared by the window, the reports and `measure`."""

import math

from octviewer.measurement.lesions import LESION_NAMES, MacularHole
from octviewer.measurement.measurements import Measurements
from octviewer.measurement.summary import CenterSource

MISSING_VALUE = "–"
_MIN_UNSEGMENTED_FRACTION = 0.005


def format_layer_name(name: str) -> str:
    return {"GCL_IPL": "GCL+IPL", "PHOTORECEPTORS": "Photoreceptors"}.get(name, name)


def format_volume_nl(volume_nl: float | None) -> str:
    """Without the unit. A nonzero volume is never rounded to 0."""
    if volume_nl is None:
        return MISSING_VALUE
    if 0 < volume_nl < 0.1:
        return "<0.1"
    return f"{volume_nl:.1f}" if 0 < volume_nl < 9.95 else f"{volume_nl:.0f}"


def format_findings(measurements: Measurements) -> list[tuple[str, str]]:
    """Return the title and value of each measurement that is available, most important first."""
    findings = {}
    if (central_um := measurements.etdrs_um["C0"]) is not None:
        findings["Central thickness"] = f"{central_um:.0f} µm"
    if (volume_mm3 := measurements.macular_volume_mm3) is not None:
        findings["Macular volume"] = f"{volume_mm3:.2f} mm³"
    if measurements.lesion_area_px:
        findings |= {name: _format_lesion_size(measurements, name) for name in LESION_NAMES}
    if drusen_nl := measurements.drusen_nl:
        findings["Drusen, of the PED"] = f"{format_volume_nl(drusen_nl)} nL"
    if (height := measurements.max_ped_height) and height.px:
        findings["Largest PED height"] = str(height)
    if hole := measurements.hole:
        findings |= _format_hole(hole)
    return list(findings.items())


def format_changes(before: Measurements, after: Measurements) -> list[tuple[str, str]]:
    """Return `after` minus `before` for central thickness and each lesion's total volume."""
    changes = {}
    old_um, new_um = before.etdrs_um["C0"], after.etdrs_um["C0"]
    if old_um is not None and new_um is not None:
        changes["Central thickness"] = f"{new_um - old_um:+z.0f} µm"
    for name in LESION_NAMES if before.fluid_nl and after.fluid_nl else ():
        old_nl, new_nl = before.fluid_nl[name]["total"], after.fluid_nl[name]["total"]
        if old_nl is None or new_nl is None:
            changes[name] = MISSING_VALUE
        else:
            sign = "" if new_nl == old_nl else "+" if new_nl > old_nl else "-"
            changes[name] = f"{sign}{format_volume_nl(abs(new_nl - old_nl))} nL"
    return [(title, text.replace("-", "\N{MINUS SIGN}")) for title, text in changes.items()]


def format_center(measurements: Measurements) -> str:
    offset = measurements.center_offset
    distance = f"{math.hypot(offset.right_mm, offset.down_mm):.2f} mm from the scan center"
    return {
        CenterSource.FOVEA: f"Centered on the fovea, {distance}",
        CenterSource.MANUAL: f"Centered by the reviewer, {distance}",
        CenterSource.SCAN: "Centered on the scan",
    }[measurements.center_source]


def format_measurement_notes(measurements: Measurements) -> list[str]:
    """Return the limits of these measurements, as clauses in the style of `Volume.notes`."""
    notes = []
    is_scan_centered = measurements.center_source == CenterSource.SCAN
    if measurements.has_grid and is_scan_centered and measurements.fovea_offset is None:
        notes.append("the fovea was not found, so the grid is centered on the scan")
    missing_fraction = 1 - measurements.segmented_fraction
    if measurements.boundaries and missing_fraction >= _MIN_UNSEGMENTED_FRACTION:
        note = f"{missing_fraction:.0%} of the A-scans were not segmented and are not measured"
        if measurements.lesion_area_px:
            note += ", so lesion sizes may be too low"
        notes.append(note)
    if measurements.lesion_area_px and not measurements.fluid_nl:
        if measurements.lesion_area_mm2:
            note = "the B-scans make no calibrated map, so lesion sizes are cross-sectional areas"
        else:
            note = "the pixel spacing is unknown, so lesion sizes are areas in pixels"
        if measurements.volume.bscan_count > 1:
            note += ", summed over the B-scans"
        notes.append(note)
    return notes


def _format_lesion_size(measurements: Measurements, name: str) -> str:
    if measurements.fluid_nl:
        volume_nl = measurements.fluid_nl[name]["total"]
        return MISSING_VALUE if volume_nl is None else f"{format_volume_nl(volume_nl)} nL"
    if (area_mm2 := measurements.lesion_area_mm2.get(name)) is None:
        return f"{measurements.lesion_area_px[name]:,} px"
    return "<0.001 mm²" if 0 < area_mm2 < 0.001 else f"{area_mm2:.3f} mm²"


def _format_hole(hole: MacularHole) -> dict[str, str]:
    return {
        "Hole, minimum diameter": str(hole.minimum_diameter),
        "Hole, base diameter": str(hole.base_diameter or MISSING_VALUE),
    }
