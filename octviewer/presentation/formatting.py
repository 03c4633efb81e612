"""Text for patients, visits, predictions and reviews, shared by the window and the reports."""

import os
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path

from octviewer.classification.aggregation import VolumePrediction, format_bscan_indices
from octviewer.classification.results import Status
from octviewer.presentation.outlines import STYLES
from octviewer.scans.volume import Laterality, Patient, Volume
from octviewer.segmentation.edits import Edit
from octviewer.storage.annotations import Annotations, Note, Review

DISCLAIMER = "Decision support for research. Not a certified medical device."
_LATERALITY_NAMES = {
    Laterality.RIGHT: "Right eye (OD)",
    Laterality.LEFT: "Left eye (OS)",
    None: "Eye unknown",
}
_HEADLINES_WITHOUT_LABEL = {
    Status.NOT_OCT: "Rejected: not a macular B-scan",
    Status.ERROR: "Unreadable",
}


def format_date(value: date) -> str:
    """With the month's name, since the order of numeric dates varies by locale."""
    return f"{value.day} {value:%b %Y}"


def format_patient_fields(patient: Patient) -> list[str]:
    """The name, the ID and the birth date, omitting those that are unknown."""
    name = ", ".join(filter(None, (patient.family_name, patient.given_name)))
    birth_date = f"born {format_date(patient.born)}" if patient.born else ""
    return list(filter(None, (name, patient.id and f"ID {patient.id}", birth_date)))


def format_patient(patient: Patient) -> str:
    return " · ".join(format_patient_fields(patient))


def format_directory(path: Path, roots: Iterable[str]) -> str:
    """The directory of `path`, starting with the name of the root in `roots` that contains it."""
    directory = os.path.dirname(os.path.abspath(path))
    containing_roots = (root for root in roots if (directory + os.sep).startswith(root + os.sep))
    root = next(containing_roots, directory)
    return directory.removeprefix(os.path.dirname(root)).lstrip(os.sep)


def format_visit(laterality: Laterality | None, acquisition_date: date | None) -> str:
    name = _LATERALITY_NAMES[laterality]
    return f"{name} · {format_date(acquisition_date)}" if acquisition_date else name


def format_bscan_order(volume: Volume) -> str:
    """A wrong order swaps the superior and inferior sectors."""
    if volume.bottom_first is None:
        return "the B-scans are assumed to be horizontal, and their order is unknown"
    position = "bottom (inferior)" if volume.bottom_first else "top (superior)"
    return f"the B-scans are assumed to be horizontal, the first at the {position}"


def format_review(annotations: Annotations) -> str:
    if annotations.review:
        return _format_outcome(annotations.review)
    if annotations.outdated_review is None:
        return "Not reviewed"
    outcome = _format_outcome(annotations.outdated_review)
    if annotations.is_outdated_by_fluid:
        return f"Fluid was found after this review ({outcome}). Review again"
    if Review in annotations.unverified_types:
        return f"Unverified review from an earlier version ({outcome}). Review again"
    return f"Review out of date: the volume has changed ({outcome}). Review again"


def format_annotation_warnings(annotations: Annotations) -> list[str]:
    warnings = []
    if Note in annotations.unverified_types:
        warnings.append("The note is from an earlier version, which did not record the patient")
    if count := annotations.corrupt_row_count:
        warnings.append(f"Corrupt annotations of this scan, which are ignored: {count}")
    return warnings


def format_edits(edits: Sequence[Edit]) -> list[str]:
    """One clause for each edited lesion class or boundary, such as "IRF on B-scans 3, 7"."""
    clauses = []
    for target, style in STYLES.items():
        indices = {edit.bscan_index for edit in edits if edit.target == target}
        manual = {e.bscan_index for e in edits if e.target == target and not e.is_interpolated}
        parts = [f"on {format_bscan_indices(manual)}"] if manual else []
        if interpolated := indices - manual:
            parts.append(f"interpolated on {format_bscan_indices(interpolated)}")
        if parts:
            clauses.append(f"{style.label} {' and '.join(parts)}")
    return clauses


def format_probability(probability: float) -> str:
    """Never rounds to 0% or 100%."""
    if probability >= 0.995:
        return ">99%"
    return "<1%" if probability < 0.005 else f"{probability:.0%}"


def format_support(prediction: VolumePrediction) -> str:
    """A single B-scan's confidence. A volume has no calibrated one, so it gets a B-scan count."""
    if prediction.overridden_label:  # the confidence is that of another label
        return "fluid"
    result = prediction.key_result
    bscan_count = result.volume_info.bscan_count
    if result.prediction and bscan_count == 1:
        return format_probability(result.prediction.confidence)
    return f"{prediction.support}/{bscan_count}"


def format_headline(prediction: VolumePrediction) -> str:
    if prediction.label is None:
        return _HEADLINES_WITHOUT_LABEL.get(prediction.status, "Not analyzed")
    headline = f"{prediction.label}, {format_support(prediction)}"
    if prediction.key_result.volume_info.bscan_count > 1 and not prediction.overridden_label:
        headline += " B-scans"
    return f"{headline}, unsure" if prediction.status == Status.UNSURE else headline


def _format_outcome(review: Review) -> str:
    if review.agreed:
        return f"Agreed: {review.label}"
    if review.model_label:
        return f"Corrected to {review.label} from {review.model_label}"
    return f"Corrected to {review.label}"
