"""The content of one volume's report, which the PDF and DICOM writers share."""

import os
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from octviewer.analysis.annotated_measurements import (
    apply_entered_spacing,
    measure_with_annotations,
)
from octviewer.analysis.service import AnalysisService
from octviewer.analysis.volume import analyze_volume
from octviewer.classification.results import Status
from octviewer.core.errors import InputError
from octviewer.measurement.measurements import Measurements
from octviewer.presentation.bscan_figure import (
    BScanFigure,
    format_caliper_number,
    render_bscan_figure,
)
from octviewer.presentation.deidentification import PrivacyFilter
from octviewer.presentation.formatting import (
    format_annotation_warnings,
    format_bscan_order,
    format_edits,
)
from octviewer.presentation.measurement_text import format_measurement_notes
from octviewer.presentation.worklist import WorklistItem
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_volume
from octviewer.scans.volume import FundusImage, Volume
from octviewer.storage.annotations import Note
from octviewer.storage.identity import VolumeIdentity

_MAX_FIGURE_COUNT = 2


@dataclass(frozen=True, eq=False)
class VolumeReport:
    item: WorklistItem
    measurements: Measurements | None = None
    """None if the file cannot be opened."""
    fundus: FundusImage | None = None
    figures: tuple[BScanFigure, ...] = ()

    def format_notes(self) -> list[str]:
        annotations = self.item.annotations
        lines = [annotations.note.text] if annotations.note else []
        lines += format_annotation_warnings(annotations)
        lines += self.format_manual_edits()
        if self.measurements:
            notes = *format_measurement_notes(self.measurements), *self.measurements.volume.notes
            lines += (note[:1].upper() + note[1:] for note in notes)
        return lines

    def format_manual_edits(self) -> list[str]:
        """The values that come from the reviewer and not from the file."""
        if self.measurements is None:
            return []
        volume = self.measurements.volume
        annotations = self.item.annotations
        geometry = annotations.geometry
        entered = ["laterality"] if geometry.laterality else []
        if geometry.axial_um:
            entered.append(f"axial pixel spacing {geometry.axial_um:g} µm")
        if geometry.lateral_um:
            entered.append(f"lateral pixel spacing {geometry.lateral_um:g} µm")
        if geometry.slice_um:
            entered.append(
                f"B-scan spacing {geometry.slice_um:g} µm ({format_bscan_order(volume)})"
            )
        calipers = [
            format_caliper_number(caliper, annotations)
            + caliper.format_label(volume.axial_um, volume.lateral_um)
            + (f" on B-scan {caliper.bscan_index + 1}" if volume.bscan_count > 1 else "")
            for caliper in annotations.get_calipers()
        ]
        lines = {
            "Entered, not from the file": ", ".join(entered),
            "Calipers": "; ".join(calipers),
            "Segmentation edited by the reviewer": "; ".join(format_edits(annotations.get_edits())),
        }
        return [f"{title}: {text}" for title, text in lines.items() if text]


def build_report(
    item: WorklistItem, service: AnalysisService, privacy_filter: PrivacyFilter
) -> VolumeReport:
    """Raises InputError if the volume on disk is no longer the one that `item` describes."""
    try:
        volume = open_volume(*item.bscan_id)
    except ScanError:
        _check_identity(privacy_filter(item), None)
        return VolumeReport(privacy_filter(item))
    analysis = analyze_volume(apply_entered_spacing(volume, item.annotations), service)
    decoded = replace(volume, read_bscan=analysis.volume.read_bscan)
    _check_identity(privacy_filter(item), VolumeIdentity.from_volume(decoded))
    if Note in item.annotations.unverified_types and _is_blank(analysis.volume, item):
        # Blank images of different patients share a format 1 key.
        item = replace(item, annotations=replace(item.annotations, note=None))
    measurements = measure_with_annotations(replace(analysis, volume=decoded), item.annotations)
    key_results = (
        privacy_filter(service.analyze_bscan(item.results[index].bscan_id, decoded, priority=False))
        for index in _select_key_indices(item, measurements)
    )
    figures = (
        render_bscan_figure(result, measurements, privacy_filter(item.annotations))
        for result in key_results
        if result.bscan
    )
    return VolumeReport(
        privacy_filter(item),
        replace(measurements, volume=privacy_filter(measurements.volume)),
        privacy_filter(analysis).fundus,
        tuple(islice(figures, _MAX_FIGURE_COUNT)),
    )


def _check_identity(item: WorklistItem, identity: VolumeIdentity | None) -> None:
    """Otherwise one patient's prediction could be reported under another's name."""
    if identity != item.identity:
        raise InputError(f"{format_item_path(item)} has changed since its analysis: open it again")


def _is_blank(volume: Volume, item: WorklistItem) -> bool:
    try:
        return not np.ptp(volume.read_bscan(item.prediction.key_result.bscan_index).values)
    except ScanError:
        return True


def _select_key_indices(item: WorklistItem, measurements: Measurements) -> list[int]:
    """The B-scans of the prediction, a more urgent finding, the review, marks and lesions."""
    prediction = item.prediction
    indices = [prediction.key_result.bscan_index]
    confidences = {
        result.bscan_index: result.prediction.confidence
        for result in item.results
        if result.prediction
        and result.status == Status.OK
        and result.prediction.label == prediction.most_urgent_label != prediction.label
    }
    if confidences:
        indices.append(max(confidences, key=confidences.__getitem__))
    if review := item.annotations.review:
        indices.append(review.bscan_index)
    indices += [caliper.bscan_index for caliper in item.annotations.get_calipers()]
    indices += [
        edit.bscan_index for edit in item.annotations.get_edits() if not edit.is_interpolated
    ]
    if hole := measurements.hole:
        indices.append(hole.bscan_index)
    if lesions := measurements.lesions:
        fluid_px = np.nan_to_num(lesions.get_areas_px("IRF") + lesions.get_areas_px("SRF"))
        if fluid_px.any():
            indices.append(int(fluid_px.argmax()))
    if measurements.has_grid:
        indices.append(measurements.find_central_bscan())
    indices.append(len(item.results) // 2)
    return [index for index in dict.fromkeys(indices) if index < len(item.results)]


def format_item_path(item: WorklistItem) -> str:
    return os.path.join(item.directory, item.file_name)
