"""`octviewer info`."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict

from octviewer.core.errors import InputError
from octviewer.scans.discovery import find_scans
from octviewer.scans.errors import ScanError
from octviewer.scans.geometry import get_slice_um
from octviewer.scans.loading import open_scan
from octviewer.scans.volume import Volume


def run_info(options: Namespace) -> None:
    descriptions = []
    failures = []
    for path in find_scans([options.path], stacks=options.stack):
        try:
            descriptions += [
                _describe_volume(volume, identifiers=options.identifiers)
                for volume in open_scan(path)
            ]
        except ScanError as error:
            failures.append(f"{path}: {error}")
    if not descriptions:
        raise InputError(failures[0] if failures else f"{options.path}: no scans found")
    for failure in failures:
        print(failure, file=sys.stderr)
    print(json.dumps(descriptions, indent=2, default=str))


def _describe_volume(volume: Volume, *, identifiers: bool) -> dict[str, object]:
    return {
        "path": volume.path,
        "format": volume.format,
        "first_frame": volume.first_frame,
        "frames": volume.bscan_count,
        "width": volume.width,
        "height": volume.height,
        "eye": volume.laterality,
        "axial_um": volume.axial_um,
        "lateral_um": volume.lateral_um,
        "slice_um": get_slice_um(volume),
        "pattern": volume.pattern,
        "date": volume.acquisition_date,
        "fundus": volume.read_fundus is not None,
        "positions": volume.scan_lines is not None,
        "notes": volume.notes,
        "problems": _list_unreadable_bscans(volume),
    } | ({"patient": asdict(volume.patient)} if identifiers else {})


def _list_unreadable_bscans(volume: Volume) -> list[str]:
    """Read each B-scan that has its own file, since no header shows that one is missing."""
    problems = []
    for index in range(len(volume.bscan_paths or ())):
        try:
            volume.read_bscan(index)
        except ScanError as error:
            problems.append(f"frame {volume.first_frame + index}: {error}")
    return problems
