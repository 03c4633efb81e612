"""Reviewed B-scans as a de-identified data set for `octviewer train`."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from octviewer.classification.results import BScanId
from octviewer.core.arrays import UInt8Array
from octviewer.core.output import prepare_empty_directory
from octviewer.export.tables import escape_csv_formula, write_csv
from octviewer.preprocessing.crop import find_crop_region
from octviewer.presentation.deidentification import deidentify
from octviewer.scans.errors import ScanError
from octviewer.scans.loading import open_volume
from octviewer.scans.volume import Patient
from octviewer.storage.annotation_index import AnnotationIndex
from octviewer.storage.annotation_store import AnnotationStore
from octviewer.storage.identity import VolumeIdentity


class DatasetCounts(NamedTuple):
    written: int
    skipped: int
    """Volumes that are unreadable, have changed since their review, or show no retina."""


class _Example(NamedTuple):
    volume_key: str
    patient: Patient
    label: str
    image: UInt8Array


def export_reviewed_dataset(
    volume_ids: Iterable[BScanId], index: AnnotationIndex, store: AnnotationStore, directory: Path
) -> DatasetCounts:
    """Writes the B-scan of each volume's current review. `store` supplies the pseudonyms."""
    prepare_empty_directory(directory)
    rows = {}
    skipped_count = 0
    for bscan_id in volume_ids:
        if (example := _read_example(bscan_id, index)) is None:
            skipped_count += 1
            continue
        name = f"{store.compute_pseudonym(example.volume_key)}.png"
        Image.fromarray(example.image).save(directory / name)
        patient = compute_patient_pseudonym(example.patient, store)
        rows[name] = [name, escape_csv_formula(example.label), patient, "reviewed"]
    write_csv(directory / "labels.csv", ["file", "label", "patient", "source"], rows.values())
    return DatasetCounts(len(rows), skipped_count)


def _read_example(bscan_id: BScanId, index: AnnotationIndex) -> _Example | None:
    try:
        volume = open_volume(*bscan_id)
        identity = VolumeIdentity.from_volume(volume)
        review = index.get(identity).review
        if not (identity and review and review.bscan_index < volume.bscan_count):
            return None
        image = volume.read_bscan(review.bscan_index).to_uint8()
    except ScanError:
        return None
    masked = deidentify(image)[find_crop_region(image).slices]
    return _Example(identity.key, volume.patient, review.label, masked) if np.ptp(masked) else None


def compute_patient_pseudonym(patient: Patient, store: AnnotationStore) -> str:
    """Many exports have a name but no ID, and training must still split by patient."""
    if not (patient.id or patient.family_name):
        return ""
    identifier = patient.id or f"{patient.family_name}^{patient.given_name}^{patient.born}"
    return f"p{store.compute_pseudonym(identifier)}"
