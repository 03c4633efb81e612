"""The fingerprint that represents a B-scan in the duplicate search: about 4 kB."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from octviewer.core.arrays import Float32Array, UInt8Array
from octviewer.core.errors import InputError
from octviewer.core.parallel import parallel_map
from octviewer.preprocessing.retina import resample
from octviewer.scans.loading import open_scan, read_frame
from trainer.audit.keypoints import find_keypoints, make_working_image

MAX_WORKERS = 8


@dataclass(frozen=True, slots=True, eq=False)
class Fingerprint:
    path: Path
    frame: int
    shape: tuple[int, ...]
    sha256: bytes
    """Of the 8-bit pixels, so it is independent of the file format and its metadata."""
    perceptual_hashes: bytes
    """pHash, then dHash, 64 bits each."""
    keypoints: Float32Array
    descriptors: np.ndarray

    def read_working_image(self) -> UInt8Array:
        return make_working_image(read_frame(self.path, self.frame).to_uint8())


@dataclass(slots=True)
class FileFingerprints:
    fingerprints: list[Fingerprint] = field(default_factory=list)
    """One for each readable B-scan."""
    patient_ids: tuple[str, ...] = ()
    """From the file's headers."""
    error: str = ""


def compute_fingerprint(path: Path, frame: int, image: UInt8Array) -> Fingerprint:
    working_image = make_working_image(image)
    thumbnail = resample(working_image, (32, 32)).astype(np.float32)
    coefficients = cv2.dct(thumbnail)[:8, :8]
    gradients = np.diff(resample(thumbnail, (9, 8)))
    hashes = np.packbits([coefficients > np.median(coefficients), gradients > 0]).tobytes()
    digest = hashlib.sha256(np.ascontiguousarray(image).data).digest()
    return Fingerprint(path, frame, image.shape, digest, hashes, *find_keypoints(working_image))


def fingerprint_files(paths: Iterable[Path]) -> dict[Path, FileFingerprints]:
    """Read each distinct path once."""
    unique_paths = list(dict.fromkeys(paths))
    tracked_paths = tqdm(unique_paths, "Reading", leave=False, disable=None)
    files = parallel_map(_fingerprint_file, tracked_paths, max_workers=MAX_WORKERS)
    return dict(zip(unique_paths, files, strict=True))


def _fingerprint_file(path: Path) -> FileFingerprints:
    try:
        volumes = open_scan(path)
    except InputError as error:
        return FileFingerprints(error=str(error))
    patient_ids = tuple(volume.patient.id for volume in volumes if volume.patient.id)
    file = FileFingerprints(patient_ids=patient_ids)
    for volume in volumes:
        for bscan_index in range(volume.bscan_count):
            frame = volume.first_frame + bscan_index
            try:
                image = volume.read_bscan(bscan_index).to_uint8()
                file.fingerprints.append(compute_fingerprint(path, frame, image))
            except InputError as error:
                file.error = f"frame {frame}: {error}" if volume.bscan_count > 1 else str(error)
    return file
