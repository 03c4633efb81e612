"""`octviewer measure`."""

import json
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from octviewer.analysis.service import AnalysisService, create_service
from octviewer.analysis.volume import collect_segmentations
from octviewer.core.errors import InputError
from octviewer.measurement.measurements import SCAN_CENTER, Measurements, measure_volume
from octviewer.preprocessing.crop import find_crop_region
from octviewer.presentation.measurement_text import format_measurement_notes
from octviewer.scans.discovery import find_input_scans
from octviewer.scans.geometry import calibrate_volume, list_missing_spacings
from octviewer.scans.loading import open_scan, select_volume
from octviewer.scans.volume import Laterality, ScanPattern, Volume
from octviewer.segmentation.boundaries import LayerBoundaries
from octviewer.segmentation.result import BScanSegmentation

_THICKNESS_STATISTICS: dict[str, Callable[[np.ndarray], float]] = {
    "mean": np.nanmean,
    "min": np.nanmin,
    "max": np.nanmax,
}


def run_measure(options: Namespace) -> None:
    paths = find_input_scans([options.path], stack=options.stack)
    if len(paths) > 1:
        hint = "" if options.stack else ", or give --stack if they are the B-scans of one volume"
        raise InputError(f"{options.path} holds {len(paths)} scans: name one{hint}")
    service = create_service(
        options.model, options.segmentation_model, options.device, use_cache=False
    )
    try:
        report = _measure_scan(paths[0], service, options)
    except InputError as error:
        raise InputError(f"{options.path}: {error}") from error
    print(json.dumps(report, indent=2))


def _measure_scan(path: Path, service: AnalysisService, options: Namespace) -> dict[str, object]:
    laterality = Laterality(options.eye) if options.eye else None
    volume = select_volume(open_scan(path), laterality, options.volume)
    geometry: dict[str, Any] = {
        "axial_um": options.axial_um,
        "lateral_um": options.lateral_um,
        "slice_um": options.slice_um,
        "laterality": laterality,
        "bottom_first": options.first and options.first == "bottom",
    }
    segmentations = _segment_volume(calibrate_volume(volume, **geometry), service)
    center_offset = SCAN_CENTER if options.center == "scan" else None
    measurements = measure_volume(volume, segmentations, center_offset=center_offset, **geometry)
    if len(set(measurements.boundaries.widths)) > 1:
        raise InputError("its B-scans differ in width, so they are not one volume")
    if not measurements.segmented_fraction:
        volume.read_bscan(0)  # A read error is the more specific cause.
        raise InputError("no retina was found")
    return _format_report(measurements)


def _segment_volume(
    volume: Volume, service: AnalysisService
) -> Sequence[BScanSegmentation | LayerBoundaries]:
    """The service rejects scans of the optic disc. They get a thickness, but no lesions."""
    track = partial(tqdm, desc="Measuring", total=volume.bscan_count, unit="B-scan", disable=None)
    if volume.pattern not in (ScanPattern.CIRCLE, ScanPattern.DISC):
        return collect_segmentations(list(track(service.segment_volume(volume))), volume)
    assert service.segmenter is not None
    images = (volume.read_bscan(index).to_uint8() for index in range(volume.bscan_count))
    return [
        service.segmenter.segment([(image, find_crop_region(image))])[0].boundaries
        for image in track(images)
    ]


def _format_report(measurements: Measurements) -> dict[str, object]:
    volume = measurements.volume
    report = measurements.to_summary().to_dict()

    thickness_um = measurements.thickness_um
    is_missing = [np.isnan(bscan.ilm + bscan.bm).all() for bscan in measurements.boundaries]
    notes = [*volume.notes, *format_measurement_notes(measurements)]
    segmented_fraction = report.pop("segmented_fraction")
    return report | {
        "thickness_um": {
            name: None if thickness_um is None else round(float(statistic(thickness_um)), 1)
            for name, statistic in _THICKNESS_STATISTICS.items()
        },
        "found": segmented_fraction,
        "first_frame": volume.first_frame,
        "frames": volume.bscan_count,
        "frames_not_found": (volume.first_frame + np.flatnonzero(is_missing)).tolist(),
        "eye": volume.laterality,
        "axial_um": volume.axial_um,
        "message": "; ".join([*notes, *_explain_missing_sectors(measurements)]),
    }


def _explain_missing_sectors(measurements: Measurements) -> list[str]:
    if missing := list_missing_spacings(measurements.volume):
        flags = (f"--{name.replace('_', '-')}" for name in missing)
        return [f"physical units need the spacing: give {', '.join(flags)}"]
    if not measurements.has_grid:
        return [
            "the ETDRS grid needs a volume or a radial scan of the macula, with known positions"
        ]
    if measurements.is_center_unknown:
        return ["if no B-scan is missing, give --center scan"]
    notes = []
    missing = [name for name, um in measurements.etdrs_um.items() if um is None]
    if measurements.volume.laterality is None:
        notes.append("the nasal and temporal sectors need the eye: give --eye")
        missing = [name for name in missing if name[0] not in "NT"]
    if measurements.volume.is_order_assumed:
        notes.append("the superior and inferior sectors need the order: give --first top or bottom")
        missing = [name for name in missing if name[0] not in "SI"]
    if missing:
        notes.append(f"too little of {', '.join(missing)} was scanned or segmented")
    return notes
