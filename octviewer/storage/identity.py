"""The identity of a volume: its pixels and its patient, independent of the file's path.

Annotations are stored under these keys, so a change to a hash needs a migration.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from octviewer.classification.results import BScanResult, VolumeInfo
from octviewer.scans.digests import compute_v1_key, read_digest
from octviewer.scans.volume import Patient, Volume

_V1_SAMPLE_COUNT = 3


@dataclass(frozen=True, slots=True)
class VolumeIdentity:
    """The patient is hashed with the pixels, so the keys cannot confirm a guessed name."""

    key: str
    """Covers every B-scan in order, the patient, the laterality and the acquisition date."""
    bscan_keys: tuple[str, ...]
    """The same for each B-scan alone; empty if the B-scan is unreadable."""
    v1_key: str | None
    """The key of store format 1, which covers three B-scans and no patient."""
    is_v1_key_complete: bool
    """True if the volume has at most three B-scans and no patient, so `v1_key` omits nothing."""
    v1_bscan_indices: tuple[int | None, ...] | None = None
    """The current index of each B-scan under `v1_key`, if the indices have changed."""

    @classmethod
    def from_results(cls, results: Sequence[BScanResult]) -> Self | None:
        """`results` holds every B-scan of one volume. Returns None if none is readable."""
        digests = [result.digest for result in results]
        patients = {result.patient for result in results if result.digest}
        if len(patients) != 1:  # several if the file was replaced during its analysis
            return None
        return cls._from_digests(digests, patients.pop(), results[0].volume_info)

    @classmethod
    def from_volume(cls, volume: Volume) -> Self | None:
        """Decodes every B-scan. Returns None if none is readable."""
        digests = [read_digest(volume.read_bscan, index) for index in range(volume.bscan_count)]
        if not any(digests):
            return None
        return cls._from_digests(digests, volume.patient, volume)

    @classmethod
    def _from_digests(
        cls, digests: Sequence[bytes], patient: Patient, info: Volume | VolumeInfo
    ) -> Self:
        patient_fields = [patient.id, patient.family_name, patient.given_name, patient.born]
        # An image opened alone must not match the stack that contains it.
        is_stack = len(digests) > 1
        fields = [*patient_fields, info.laterality, info.acquisition_date, is_stack]
        salt = json.dumps(fields, default=str).encode()
        bscan_keys = tuple(_compute_key(salt + digest) if digest else "" for digest in digests)
        v1_series = info.v1_series
        is_fully_sampled = len(digests) <= _V1_SAMPLE_COUNT and not v1_series
        return cls(
            key=_compute_key(",".join(bscan_keys).encode()),
            bscan_keys=bscan_keys,
            v1_key=v1_series.key
            if v1_series
            else compute_v1_key(len(digests), digests.__getitem__),
            is_v1_key_complete=is_fully_sampled and not any(patient_fields),
            v1_bscan_indices=v1_series.bscan_indices if v1_series else None,
        )


def _compute_key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
