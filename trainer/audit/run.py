"""`octviewer audit`: duplicates, shared patients and unreadable files of two data sets."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from os.path import normpath
from pathlib import Path

from octviewer.core.errors import InputError
from octviewer.core.output import stage_output_directory
from octviewer.export.tables import escape_csv_formula, write_csv
from octviewer.scans.discovery import find_scans
from trainer.audit.duplicates import (
    DUPLICATES_FILENAME,
    DuplicatePair,
    find_duplicates,
    write_duplicates,
)
from trainer.audit.fingerprints import FileFingerprints, Fingerprint, fingerprint_files
from trainer.data.manifest import parse_patient_id, read_manifest

PATIENTS_FILENAME = "patients.csv"
SKIPPED_FILENAME = "skipped.csv"
Paths = tuple[Path, ...]
_Listing = dict[Path, str]
"""Each file of a data set and its patient id in the manifest, or an empty string."""


@dataclass(frozen=True)
class AuditResult:
    """Each pair of values is for data sets A and B."""

    bscan_counts: tuple[int, int]
    duplicates: list[DuplicatePair]
    shared_patients: list[tuple[Paths, Paths]]
    """The files of each patient who is in both data sets."""
    identified_file_counts: tuple[int, int]
    """The number of files with a patient id."""
    skipped: dict[Path, str]


def audit_datasets(a: Path, b: Path, output_directory: Path) -> AuditResult:
    """`a` and `b` are scan directories or manifests, and may overlap."""
    listing_a, listing_b = _list_dataset(a), _list_dataset(b)
    with stage_output_directory(output_directory, "audit", inputs=[a, b]) as staging_directory:
        files = fingerprint_files([*listing_a, *listing_b])
        fingerprints_a = _collect_fingerprints(a, listing_a, files)
        fingerprints_b = _collect_fingerprints(b, listing_b, files)
        patients_a = _group_by_patient(listing_a, files)
        patients_b = _group_by_patient(listing_b, files)
        # The set merges a patient's several ids. Identical file lists mean overlapping inputs.
        shared_patients = {
            (paths, patients_b[patient_id])
            for patient_id, paths in patients_a.items()
            if patients_b.get(patient_id, paths) != paths
        }
        result = AuditResult(
            bscan_counts=(len(fingerprints_a), len(fingerprints_b)),
            duplicates=list(chain.from_iterable(find_duplicates(fingerprints_a, fingerprints_b))),
            shared_patients=sorted(shared_patients),
            identified_file_counts=(_count_files(patients_a), _count_files(patients_b)),
            skipped={path: file.error for path, file in files.items() if file.error},
        )
        _write_result(result, staging_directory)
    return result


def _list_dataset(dataset: Path) -> _Listing:
    if not dataset.exists():
        raise InputError(f"no such file or directory: {dataset}")
    dataset = dataset.resolve()
    if dataset.suffix.lower() in (".csv", ".tsv", ".txt") and dataset.is_file():
        return _read_patient_ids(dataset)
    manifest = dataset / "labels.csv"
    try:
        patient_ids = _read_patient_ids(manifest) if manifest.is_file() else {}
    except InputError:  # a labels.csv that was not given explicitly may have another format
        patient_ids = {}
    if not (listing := {path: patient_ids.get(path, "") for path in find_scans([dataset])}):
        raise InputError(f"{dataset} has no scans")
    return listing


def _read_patient_ids(manifest: Path) -> _Listing:
    return {Path(normpath(example.path)): example.patient for example in read_manifest(manifest)}


def _collect_fingerprints(
    dataset: Path, listing: _Listing, files: dict[Path, FileFingerprints]
) -> list[Fingerprint]:
    fingerprints = [fingerprint for path in listing for fingerprint in files[path].fingerprints]
    if not fingerprints:
        path = next(iter(listing))
        raise InputError(f"no scan in {dataset} can be read: {path.name}: {files[path].error}")
    return fingerprints


def _group_by_patient(listing: _Listing, files: dict[Path, FileFingerprints]) -> dict[str, Paths]:
    groups = defaultdict(list)
    for path, manifest_id in listing.items():
        patient_ids = {manifest_id, parse_patient_id(path), *files[path].patient_ids} - {""}
        for patient_id in patient_ids:
            groups[patient_id].append(path)
    return {patient_id: tuple(paths) for patient_id, paths in groups.items()}


def _count_files(patients: dict[str, Paths]) -> int:
    return len(set().union(*patients.values()))


def _write_result(result: AuditResult, directory: Path) -> None:
    """Patients get sequential numbers, so that the output holds no patient id."""
    write_duplicates(directory / DUPLICATES_FILENAME, result.duplicates)
    patient_rows = (
        (number, side, path)
        for number, patient in enumerate(result.shared_patients, 1)
        for side, paths in zip("ab", patient, strict=True)
        for path in paths
    )
    write_csv(directory / PATIENTS_FILENAME, ("patient", "side", "path"), patient_rows)
    error_rows = ((path, escape_csv_formula(error)) for path, error in result.skipped.items())
    write_csv(directory / SKIPPED_FILENAME, ("path", "message"), error_rows)
