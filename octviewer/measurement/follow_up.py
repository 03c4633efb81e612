"""Comparison of two visits of one eye."""

import numpy as np

from octviewer.measurement.etdrs import SECTORS
from octviewer.measurement.measurements import Measurements, SectorValues, get_scan_lines
from octviewer.scans.volume import Volume


def find_visit_mismatches(first: Volume, second: Volume) -> list[str]:
    """Return warnings that the volumes may not be of one eye, worst first, without identifiers."""
    matches = {
        name: str(first_value).casefold() == str(second_value).casefold()
        for name in ("id", "family_name", "given_name", "born", "sex")
        if (first_value := getattr(first.patient, name))
        and (second_value := getattr(second.patient, name))
    }
    identified = "id" in matches or {"family_name", "born"} <= matches.keys()
    has_laterality = first.laterality and second.laterality
    checks = {
        "These are different patients.": not all(matches.values()),
        "These are different eyes.": has_laterality and first.laterality != second.laterality,
        "The files do not show that this is one patient.": all(matches.values()) and not identified,
        "The files do not show that this is one eye.": not has_laterality,
    }
    return [warning for warning, applies in checks.items() if applies]


def compute_thickness_change(before: Measurements, after: Measurements) -> SectorValues:
    """Return `after` minus `before` on the later grid. Opposite eyes are matched by sector name."""
    old_means, new_means = before.compute_sectors(), after.compute_sectors()
    if not (old_means and new_means):
        return {}
    if before.volume.laterality and after.volume.laterality:
        by_name = {
            sector.get_name(before.volume.laterality): mean for sector, mean in old_means.items()
        }
        old_means = {
            sector: by_name[sector.get_name(after.volume.laterality)] for sector in SECTORS
        }
    pairs = ((sector, old_means[sector], new_means[sector]) for sector in SECTORS)
    return {sector: None if old is None or new is None else new - old for sector, old, new in pairs}


def find_matching_bscan(index: int, source: Measurements, target: Measurements) -> int:
    """Return the index in `target` of the B-scan nearest to `source`'s B-scan `index`.

    Positions are relative to the grid's center, or to the stack's length without scan lines.
    """
    if not (source.volume.scan_lines and target.volume.scan_lines):
        fraction = index / max(source.volume.bscan_count - 1, 1)
        return round(fraction * (target.volume.bscan_count - 1))
    scan_line = np.subtract(get_scan_lines(source.volume)[index], source.center_mm)
    candidates = np.subtract(get_scan_lines(target.volume), target.center_mm)
    distances = [
        np.square(candidates - endpoints).sum(axis=(1, 2))
        for endpoints in (scan_line, scan_line[::-1])
    ]
    return int(np.minimum(*distances).argmin())
